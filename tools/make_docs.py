"""Writes the pages of docs/ that are generated from the code. Run it with `make docs`."""

import inspect
import math
import pkgutil
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

from mcl_py.params import Parameters, ParameterSpec, Params
from mcl_py.params.schema import AUTO
from mcl_py.params.unused import UnusedParams
from mcl_py.sim.scenario import Scenario

TOOLS_DIRECTORY = Path(__file__).parent
DOCS_DIRECTORY = TOOLS_DIRECTORY.parent / "docs"


def render_pages() -> dict[str, str]:
    """Return each page's text by file name: its template, with `{table}` and `{module:CONSTANT}` expanded."""
    tables = {
        "localizer": _format_parameter_groups(Params),
        "simulator": _format_parameter_groups(Scenario, excluded_type=Params),
        "nav2": _format_nav2_sections(),
    }

    def expand_placeholder(match: re.Match[str]) -> str:
        return tables[match[1]] if match[1] in tables else f"{pkgutil.resolve_name(f'mcl_py.{match[1]}'):,.0f}"

    return {
        path.name: f"<!-- Made by `make docs` from tools/templates/{path.name} and the code. -->\n"
        + re.sub(r"\{([\w.:]+)\}", expand_placeholder, path.read_text(encoding="utf-8"))
        for path in sorted((TOOLS_DIRECTORY / "templates").glob("*.md"))
    }


def _format_parameter_groups(params_type: type[Parameters], excluded_type: type[Parameters] = Parameters) -> str:
    sections = []
    for group in reversed(params_type.__mro__):
        annotations = inspect.get_annotations(group)
        if specs := [
            spec
            for spec in params_type.get_specs().values()
            if spec.attribute in annotations and group not in (*excluded_type.__mro__, UnusedParams)
        ]:
            title = "The scenario" if group is Scenario else (group.__doc__ or "").splitlines()[0]
            rows = [
                (f"`{spec.name}`", _format_value(spec.default), spec.unit, _format_allowed_values(spec), spec.help)
                for spec in specs
            ]
            sections.append(
                f"### {title}\n\n{_format_table(('Parameter', 'Default', 'Unit', 'Allowed', 'Meaning'), rows)}"
            )
    return "\n\n".join(sections)


def _format_nav2_sections() -> str:
    same_names = []
    changed_rows = []
    unused_rows = []
    for name, (default, *notes) in yaml.safe_load((TOOLS_DIRECTORY / "nav2_parameters.yaml").read_bytes()).items():
        spec = Params.get_spec(name)
        if spec.parse_value(default) != spec.default:
            notes.append(f"The default is {_format_value(spec.default)}, not {_format_value(default)}")
        if name in UnusedParams.get_specs():
            unused_rows.append((f"`{name}`", spec.help))
        elif notes:
            changed_rows.append((f"`{name}`", ". ".join(notes)))
        else:
            same_names.append(f"`{name}`")
    return (
        f"## Unchanged\n\n{', '.join(same_names)}.\n\n"
        f"## Changed\n\n{_format_table(('Parameter', 'Difference'), changed_rows)}\n\n"
        f"## Without effect\n\n{_format_table(('Parameter', 'Reason'), unused_rows)}"
    )


def _format_allowed_values(spec: ParameterSpec) -> str:
    if spec.choices:
        spellings = [
            (choice, [f"`{alias}`" for alias, target in spec.aliases.items() if alias and target == choice])
            for choice in spec.choices
        ]
        return "; ".join(f"`{choice}`" + f" (or {', '.join(aliases)})" * bool(aliases) for choice, aliases in spellings)
    low, high = (f"{limit:,.16g}" if math.isfinite(limit) else "" for limit in (spec.low, spec.high))
    return f"{low} to {high}" if low and high else f"from {low}" if low else f"up to {high}" if high else ""


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float):
        return f"{value:.6g}"
    return "empty" if value == "" else f"`{AUTO if value is None else value}`"


def _format_table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    """Consecutive rows that differ only in their first cell are merged."""
    merged_rows = [
        (", ".join(row[0] for row in group), *other_cells) for other_cells, group in groupby(rows, lambda row: row[1:])
    ]
    all_rows = header, ("---",) * len(header), *merged_rows
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in all_rows]
    return "\n".join(f"| {line} |" for line in lines)


if __name__ == "__main__":
    for name, text in render_pages().items():
        (DOCS_DIRECTORY / name).write_text(text, encoding="utf-8")
