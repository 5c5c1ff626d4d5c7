# For machines that have no ROS: everything is installed into $(VENV). With ROS 2, use colcon (docs/install.md).
DISTRO ?= jazzy
VENV ?= .venv$(if $(filter-out jazzy,$(DISTRO)),-$(DISTRO))
AMCL_VENV := .venv-amcl

# $(call find_python,VERSIONS,PURPOSE) expands to the path of an interpreter, or stops make with the remedy.
find_python = $(or $(shell tools/find-python $1),$(error $2 needs one of Python $1, with venv and C headers: \
	run "uv python install $(firstword $1)" or "pyenv install $(firstword $1)", \
	or on Ubuntu 24.04 "apt install python3-dev python3-venv"))

# The supported versions that have rclpy wheels, in order of preference. PYTHON is expanded only for a new $(VENV).
RCLPY_PYTHON_VERSIONS := 3.14 3.13 3.12
PYTHON ?= $(call find_python,$(RCLPY_PYTHON_VERSIONS),rclpy)
AMCL_PYTHON ?= $(call find_python,3.13 3.12,The amcl baseline)

# Empty if $(VENV) is missing or stale: its interpreter was removed or replaced, or has an unsupported version.
VENV_VERSION := $(filter $(RCLPY_PYTHON_VERSIONS),\
	$(shell $(VENV)/bin/python -c 'import pip, sysconfig; print(sysconfig.get_python_version())' 2>/dev/null))

PREFIX := $(abspath $(VENV))
INSTALL := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check $(if $(PINS),-c $(PINS))
INTERFACES := $(patsubst tools/interfaces/%/package.xml,$(VENV)/built/%.done,$(wildcard tools/interfaces/*/package.xml))

# Keep a sourced ROS installation out of the environment, and ROS traffic on this machine.
unexport PYTHONPATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH RMW_IMPLEMENTATION
export PATH := $(PREFIX)/bin:$(PATH)
export AMENT_PREFIX_PATH := $(PREFIX)
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST

.PHONY: setup warmup test lint docs demo bench check-install create-venv

setup: $(VENV)/built/mcl_py.done $(INTERFACES)

warmup: setup
	$(VENV)/bin/python -m mcl_py warmup

test: setup
	$(VENV)/bin/python -m pytest $(ARGS)

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: setup
	$(VENV)/bin/python tools/make_docs.py

demo: setup
	$(VENV)/bin/python -m mcl_py.ros.demo $(if $(WORLD),--world "$(WORLD)") $(ARGS)

bench: $(AMCL_VENV)/amcl.done warmup
	$(VENV)/bin/python benchmarks/update.py --amcl-python $(AMCL_VENV)/bin/python
	$(VENV)/bin/python benchmarks/interfaces.py
	$(VENV)/bin/python benchmarks/accuracy.py

check-install:
	.ci/check-install "$(call find_python,3.15 $(RCLPY_PYTHON_VERSIONS),mcl_py)"

# Only an environment that make created, which has a built/ directory, is ever cleared.
create-venv:
	@[ "$$(uname -sm)" = "Linux x86_64" ] || \
		{ echo "rclpy has wheels only for Linux x86_64: use colcon or pip (docs/install.md)" >&2; exit 1; }
	@[ -z "$$(ls -A $(VENV) 2>/dev/null)" ] || { [ -f $(VENV)/pyvenv.cfg ] && [ -d $(VENV)/built ]; } || \
		{ echo "$(VENV) is not an environment of Python $(RCLPY_PYTHON_VERSIONS): remove it, or set VENV" >&2; exit 1; }
	"$(PYTHON)" -m venv --clear $(VENV)

$(AMCL_VENV)/amcl.done: requirements/amcl.txt
	"$(AMCL_PYTHON)" -m venv --clear $(@D)
	touch $(@D)/COLCON_IGNORE
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(VENV)/built/ros.done: requirements/$(DISTRO).txt $(if $(VENV_VERSION),,create-venv)
	mkdir -p $(@D) && touch $(VENV)/COLCON_IGNORE
	$(INSTALL) -r $<
	touch $@

$(VENV)/built/mcl_py.done: setup.py requirements/dev.txt $(VENV)/built/ros.done
	$(INSTALL) -r requirements/dev.txt -e .
	touch $@

.SECONDEXPANSION:
$(INTERFACES): $(VENV)/built/%.done: $$(wildcard tools/interfaces/$$*/*/*) $(VENV)/built/ros.done | $(VENV)/built/mcl_py.done
	@echo "Generating $*"
	@{ cmake -S tools/interfaces/$* -B $(@D)/$* -DBUILD_TESTING=OFF -DCMAKE_PREFIX_PATH="$(PREFIX)" \
		-DCMAKE_INSTALL_PREFIX="$(PREFIX)" -DPython3_EXECUTABLE="$(PREFIX)/bin/python" && \
		cmake --build $(@D)/$* --parallel 4 --target install; } >$(@D)/$*.log 2>&1 || { tail -n 30 $(@D)/$*.log; exit 1; }
	@touch $@
