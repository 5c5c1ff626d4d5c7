"""Parameter files: ROS 2's format, such as a whole `nav2_params.yaml`, and plain `name: value` lines."""

import logging
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from mcl_py.errors import ParameterError
from mcl_py.params.schema import P, Parameters
from mcl_py.yaml_files import KeyPath, load_yaml_document

log = logging.getLogger(__name__)

PARAMETERS_KEY = "ros__parameters"
NODES = ("localizer", "amcl")
RCLPY_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
REMOVED_PARAMETERS = ("grid_particles", "grid_memory")  # in every params.yaml and scenario.yaml of release 0.1.0
# With aliases, a small YAML file can expand without bound.
MAX_ENTRIES = 100_000
MAX_DEPTH = 20
MAX_LISTED_SECTIONS = 6

Sections = dict[str, dict[str, Any]]  # by full node name, the values by dotted name; "" for lines outside any node


def load_params(path: str | Path, params: P) -> P:
    """Return `params` with the file's values for a node that has one of the names in NODES, in any namespace."""
    content, repeated_keys = load_yaml_document(Path(path), "parameter file", ParameterError)
    try:
        sections = _collect_sections(content)
        other_nodes = {node for node in sections if not _matches_any_node(node.split("/")[-1])}
        for repeated_key in repeated_keys:
            if _get_node_name(repeated_key.path, len(repeated_key.path)) not in other_nodes:
                raise ParameterError(repeated_key.format_message())
        values = _select_values(sections, params)
        return params.apply_startup_changes(
            {
                name: value
                for name, value in values.items()
                if not name.startswith(RCLPY_PARAMETERS) and name not in REMOVED_PARAMETERS
            }
        )
    except ParameterError as error:
        raise ParameterError(f"{path}: {error}") from None


def format_params(params: Parameters) -> str:
    """Return a ROS 2 parameter file from which `load_params` restores `params`."""
    return yaml.safe_dump({"/**": {PARAMETERS_KEY: params.get_values()}}, sort_keys=False, allow_unicode=True)


def _collect_sections(content: dict[Any, Any]) -> Sections:
    entries = list(islice(_flatten_entries(content, ()), MAX_ENTRIES))
    if len(entries) == MAX_ENTRIES:
        raise ParameterError(f"it has over {MAX_ENTRIES:,} entries; give a smaller file")
    sections: Sections = {}
    for keys, value in entries:
        name_keys = keys[keys.index(PARAMETERS_KEY) :] if PARAMETERS_KEY in keys else keys
        name = ".".join(key for key in name_keys if key != PARAMETERS_KEY)
        section = sections.setdefault(_get_node_name(keys, 0), {})
        if name and value != {}:
            section[name] = value
    return sections


def _get_node_name(keys: KeyPath, default_length: int) -> str:
    """Join the keys before PARAMETERS_KEY or, if it is absent, the first `default_length` keys."""
    length = keys.index(PARAMETERS_KEY) if PARAMETERS_KEY in keys else default_length
    return "/".join(key.strip("/") for key in keys[:length])


def _flatten_entries(value: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if len(keys) > MAX_DEPTH:
        raise ParameterError(f"it is nested over {MAX_DEPTH} deep; check its anchors and aliases")
    if isinstance(value, dict) and value:
        for key, child in value.items():
            yield from _flatten_entries(child, (*keys, str(key)))
    else:
        # No parameter is a list, and a list of nested aliases would be too large to print in an error.
        yield keys, ["…"] if isinstance(value, list) else value


def _select_values(sections: Sections, params: Parameters) -> dict[str, Any]:
    """Return the values of the wildcard sections, overridden by those of the node's own section."""
    for name in sections.get("", {}):
        if name.split(".")[0].split("/")[-1] in (*NODES, "**"):
            raise ParameterError(
                f"'{name}' is outside '{PARAMETERS_KEY}'; put that line (two underscores) under the node"
            )
    base_names = {node: node.split("/")[-1] for node in sections}
    own_nodes = [node for node, name in base_names.items() if name in NODES]
    wildcards = [node for node, name in base_names.items() if name not in NODES and _matches_any_node(name)]
    if not own_nodes and not wildcards:
        listed = ", ".join(islice(sections, MAX_LISTED_SECTIONS))
        raise ParameterError(f"it has no section for {' or '.join(NODES)}, only {listed}; add one, or use '/**'")
    if any(sections[node] != sections[own_nodes[0]] for node in own_nodes):
        listed = ", ".join(own_nodes[:MAX_LISTED_SECTIONS])
        raise ParameterError(f"its sections {listed} differ; give a file with only one of them")
    values = {name: value for node in wildcards for name, value in sections[node].items()}
    if len(wildcards) < len(sections):  # wildcards also configure the other nodes, so unknown names are expected
        values = {name: value for name, value in values.items() if name in params.get_specs()}
    if own_nodes:
        values |= sections[own_nodes[0]]
        if base_names[own_nodes[0]] == "amcl":  # Nav2 ignores unknown names, so working files often have some
            values = {name: value for name, value in values.items() if _check_name(name, params)}
    return values


def _check_name(name: str, params: Parameters) -> bool:
    """Return whether `name` is a known parameter, and log a warning if it is not."""
    try:
        return name.startswith(RCLPY_PARAMETERS) or bool(params.get_spec(name))
    except ParameterError as error:
        log.warning("ignored: %s", error)
        return False


def _matches_any_node(pattern: str) -> bool:
    return not pattern or any(fnmatchcase(node, pattern) for node in NODES)
