import re
import runpy
from pathlib import Path

from mcl_py.params.unused import UnusedParams
from mcl_py.sim.scenario import Scenario

ROOT = Path(__file__).parent.parent
PAGES = runpy.run_path(str(ROOT / "tools/make_docs.py"))["render_pages"]()


def list_row_names(page):
    first_cells = re.findall(r"^\| (`.*?) \|", PAGES[page], re.MULTILINE)
    return re.findall(r"`(.*?)`", " ".join(first_cells))


def test_pages_are_up_to_date():
    stale = [name for name, text in PAGES.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != text]
    assert PAGES and not stale, "run `make docs`"


def test_each_parameter_has_one_row():
    unused_names = set(UnusedParams.get_specs())
    assert sorted(list_row_names("parameters.md")) == sorted(set(Scenario.get_specs()) - unused_names)
    assert unused_names <= set(list_row_names("nav2-parameters.md"))
