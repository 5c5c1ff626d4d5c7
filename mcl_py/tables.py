"""Reads tables of numbers as programs, spreadsheets and people write them.

A value is either read as it was meant, or reported: a row never shifts, and a separator's meaning is never guessed.
"""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from mcl_py.errors import MclError
from mcl_py.files import format_error
from mcl_py.number_format import AmbiguousNumberError, NumberFormat

DELIMITERS = (";", "\t", "|", ",", " ")
MAX_PREAMBLE_LINES = 1000  # titles and comments before the header
FORMAT_SAMPLE_ROWS = 1000  # the decimal separator is inferred from these
MAX_CELL_LINES = 20  # of a quoted cell with line breaks
MAX_QUOTED_LENGTH = 80  # of a line or a header in an error message
MAX_WHOLE_NUMBER_UNIT = 0.01  # values in centimeters, milliseconds and smaller units are usually whole numbers
_OPENING_QUOTE = re.compile(r'(?:^|[,;\t|])"')
_CLOSING_QUOTE = re.compile(r'[^"]*(?<![,;\t|])"(?:[,;\t|]|$)')


def _expand_aliases(units: Mapping[str, float]) -> dict[str, float]:
    return {spelling: size for spellings, size in units.items() for spelling in spellings.split()}


LENGTH_UNITS = _expand_aliases(
    {
        "m metre metres meter meters": 1.0,
        "cm centimetre centimetres centimeter centimeters": 1e-2,
        "mm millimetre millimetres millimeter millimeters": 1e-3,
        "in inch inches": 0.0254,
        "ft foot feet": 0.3048,
    }
)
TIME_UNITS = _expand_aliases(
    {
        "s sec secs second seconds": 1.0,
        "ms msec millis millisecond milliseconds": 1e-3,
        "us μs usec micros microsecond microseconds": 1e-6,
        "ns nsec nanos nanosecond nanoseconds": 1e-9,
    }
)
ANGLE_UNITS = _expand_aliases({"rad rads radian radians": 1.0, "deg degs degree degrees °": math.pi / 180})


class TableError(ValueError):
    """A table cannot be read. The message has the cause and the remedy, but not the file's name."""


class Column(NamedTuple):
    """A quantity to look for. Letter case, spaces and punctuation in a header cell are not significant."""

    name: str
    aliases: Sequence[str] = ()
    units: Mapping[str, float] = {}  # the size of each unit that may follow the name, in SI units
    default_unit: float = 1.0  # applies if the header gives none; values are returned in this unit
    is_optional: bool = False  # if it is missing, its values are NaN
    is_key: bool = False  # an id or a time, for which a cell with `name` takes precedence over one with an alias


class HeaderCell(NamedTuple):
    """The header cell that a `Column` was found in."""

    position: int
    text: str
    name: str  # normalized, without the unit
    unit: float | None  # None if the header gives none


def list_axis_aliases(axis: str) -> list[str]:
    """Return other common names for the coordinate `axis`, such as "pos x" and "x position"."""
    words = ("pos", "position", "pose", "odom", "robot")
    return [alias for word in words for alias in (f"{word} {axis}", f"{axis} {word}")]


def raise_row_error(description: str) -> None:
    raise TableError(description)


@contextmanager
def open_table(path: Path, description: str, error_type: type[MclError]) -> Iterator[TextIO]:
    """Yield the open file. An OSError or a TableError in the block is raised as an `error_type` that names `path`."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise error_type(f"cannot read the {description} {path} ({format_error(error)}); check the path") from None
    except TableError as error:
        raise error_type(f"the {description} {path} cannot be used: {error}") from None


class NumericTable:
    """Finds the header in `lines`, then reads the rows. Raises TableError.

    The first of `layouts` whose columns are all present is used. `headerless_names` are the columns of a file that has
    no header, if there may be such a file.
    """

    def __init__(
        self, lines: Iterable[str], layouts: Sequence[Sequence[Column]], headerless_names: Sequence[str] = ()
    ) -> None:
        self._lines: Iterator[tuple[int, str]] = _join_quoted_lines(lines)
        self._delimiter = ""
        self._header: list[str] = []
        self._layout: Sequence[Column] = ()
        self.header_cells: dict[str, HeaderCell] = {}  # by column name
        self._find_header(layouts, headerless_names)
        self._apply_unit_row()

    def read_rows(self, on_invalid_row: Callable[[str], None] = raise_row_error) -> Iterator[tuple[int, list[float]]]:
        """Yield each row's line number and its values in the layout's order, with NaN for an empty cell."""
        sample = list(islice(self._lines, FORMAT_SAMPLE_ROWS))
        sample_rows = (_split_line(line, self._delimiter) for _, line in sample if not line.startswith("#"))
        positions = [cell.position for cell in self.header_cells.values()]
        number_format = NumberFormat(
            (cells[index].strip() for cells in sample_rows if len(cells) > max(positions) for index in positions),
            self._delimiter,
        )
        parsers = [self._create_parser(column, number_format) for column in self._layout]
        for line_number, line in chain(sample, self._lines):
            cells = _split_line(line, self._delimiter)
            if not "".join(cells).strip() or self._is_comment(cells[0].lstrip()):
                continue
            try:
                self._check_cell_count(cells)
                values = [parse(cells) for parse in parsers]
            except ValueError as error:
                if _split_header(line, self._delimiter) != self._header:  # it recurs where files were concatenated
                    on_invalid_row(f"line {line_number} ({line.strip()[:MAX_QUOTED_LENGTH]!r}) {error}")
            except AmbiguousNumberError as error:
                raise TableError(f"on line {line_number}, {error}") from None
            else:
                yield line_number, values

    def _find_header(self, layouts: Sequence[Sequence[Column]], headerless_names: Sequence[str]) -> None:
        """Consume the lines up to and including the header."""
        best_match: tuple[int, list[str], list[Column]] = (1, [], [])  # match count, header, missing columns
        for line_number, line in islice(self._lines, MAX_PREAMBLE_LINES):
            if "\0" in line:
                raise TableError("it is not UTF-8 text; save it as CSV in UTF-8")
            for delimiter in DELIMITERS:
                header = _split_header(line, delimiter)
                is_data = len(header) == len(headerless_names) and _is_numeric_row(line, header)
                if is_data:
                    header = list(headerless_names)
                for layout in layouts:
                    matches = _match_header(header, layout)
                    missing = [column for column in layout if not (column.is_optional or matches[column.name])]
                    if not missing:
                        self._delimiter = delimiter
                        self._header = header
                        self._layout = layout
                        self.header_cells = _select_cells(layout, matches)
                        self._lines = chain([(line_number, line)] if is_data else [], self._lines)
                        return
                    if (match_count := sum(map(bool, matches.values()))) > best_match[0]:
                        best_match = match_count, header, missing
        raise TableError(_describe_missing_header(layouts[0], *best_match[1:]))

    def _apply_unit_row(self) -> None:
        """Take units from the line below the header if it has only units, dashes and empty cells."""
        for entry in islice(self._lines, 1):
            texts = dict(enumerate(_normalize_name(text) for text in _split_line(entry[1], self._delimiter)))
            units = {
                column.name: column.units.get(text)
                for column in self._layout
                if column.name in self.header_cells and (text := texts.get(self.header_cells[column.name].position))
            }
            if all(units.values()):
                self.header_cells |= {name: self.header_cells[name]._replace(unit=unit) for name, unit in units.items()}
            else:
                self._lines = chain([entry], self._lines)

    def _create_parser(self, column: Column, number_format: NumberFormat) -> Callable[[list[str]], float]:
        """Return a function that takes a row's cells and gives the column's value in its default unit."""
        if column.name not in self.header_cells:
            return lambda cells: math.nan
        position, header_text, _, unit = self.header_cells[column.name]
        scale = unit / column.default_unit if unit else 1.0
        is_usually_whole = (unit or column.default_unit) <= MAX_WHOLE_NUMBER_UNIT or not column.units
        parse_number = number_format.create_parser(is_usually_whole)

        def parse_cell(cells: list[str]) -> float:
            try:
                return parse_number(cells[position]) * scale
            except (ValueError, IndexError):
                raise ValueError(f"has no number under {header_text!r}; correct or delete it") from None

        return parse_cell

    def _is_comment(self, first_cell: str) -> bool:
        """Return whether the row starts with '#', unless that may be the number sign of an id, as in '#3'."""
        if not first_cell.startswith("#"):
            return False
        id_cell = self.header_cells.get("id")
        return not (id_cell and id_cell.position == 0 and first_cell[1:].strip('"').isdigit())

    def _check_cell_count(self, cells: list[str]) -> None:
        """Raise ValueError if there are more cells than in the header, except for a remark after the last number."""
        header_count = len(self._header)
        if len(cells) > header_count and (extra_text := "".join(cells[header_count:]).strip()):
            ends_with_number = any(cell.position == header_count - 1 for cell in self.header_cells.values())
            if not (ends_with_number and re.match(r"#|[^\W\d]", extra_text)):
                raise ValueError(
                    f"has {len(cells)} cells, but the header has {header_count}; put one value under each name,"
                    " with a point for decimals"
                )


def _join_quoted_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each row with its first line number. A quoted cell that spans several lines is joined with spaces."""
    entries = enumerate(lines, 1)
    lookahead = deque[tuple[int, str]]()
    while entry := lookahead.popleft() if lookahead else next(entries, None):
        line_number, row = entry
        while row.count('"') % 2 and _OPENING_QUOTE.search(row):
            lookahead.extend(islice(entries, MAX_CELL_LINES - len(lookahead)))
            closing_index = next((index for index, (_, line) in enumerate(lookahead) if '"' in line), None)
            if closing_index is None or not _CLOSING_QUOTE.match(lookahead[closing_index][1]):
                break  # an unbalanced quote must not consume the following rows
            row = " ".join([row.rstrip(), *(lookahead.popleft()[1].rstrip() for _ in range(closing_index + 1))])
        yield line_number, row


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells, which may be padded with whitespace."""
    if delimiter == " ":
        return line.split()
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _split_header(line: str, delimiter: str) -> list[str]:
    line = line.lstrip("#% \ufeff")
    if delimiter == " ":
        line = re.sub(r"\s([(\[])", r"\1", line)  # keeps a bracketed unit with its name
    return [cell.strip() for cell in _split_line(line, delimiter)]


def _is_numeric_row(line: str, cells: list[str]) -> bool:
    return not line.lstrip().startswith(("#", "%")) and all(
        re.fullmatch(r"[\d.,eE+-]+|(?i:nan)", cell) for cell in cells
    )


def _split_words(text: str) -> list[str]:
    """Return the lowercase words of a name in any style: `leftDist_mm`, `Left dist (mm)`."""
    return re.findall(r"[^\W_]+|°", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _normalize_name(text: str) -> str:
    return "".join(_split_words(text))


def _match_header(header: Sequence[str], layout: Sequence[Column]) -> dict[str, list[HeaderCell]]:
    """Return the header cells that match each column of `layout`, by column name."""
    matches: dict[str, list[HeaderCell]] = {column.name: [] for column in layout}
    if len(header) < 2:
        return matches
    columns = {_normalize_name(alias): column for column in layout for alias in column.aliases}
    columns |= {_normalize_name(column.name): column for column in layout}
    for position, text in enumerate(header):
        words = _split_words(text[:MAX_QUOTED_LENGTH])
        # The whole text is the name, or one word after the first is the unit, as in "x in mm" and "yaw (deg, ccw)".
        readings = [("".join(words), "")]
        readings += [("".join(words[:index] + words[index + 1 :]), words[index]) for index in range(1, len(words))]
        readings += [("".join(words[:-2]), words[-1])] if words[-2:-1] == ["in"] else []
        for name, unit in readings:
            if (column := columns.get(name)) and (not unit or unit in column.units):
                matches[column.name].append(HeaderCell(position, text, name, column.units.get(unit)))
                break
    return matches


def _select_cells(layout: Sequence[Column], matches: Mapping[str, list[HeaderCell]]) -> dict[str, HeaderCell]:
    """Return one cell for each column that is present. Raises TableError if two cells may hold different values."""
    selected = {}
    for column in layout:
        cells = matches[column.name]
        if column.is_key:
            cells = [cell for cell in cells if cell.name == column.name] or cells
        units = {cell.unit for cell in cells} - {None}
        is_one_value_in_several_units = len({cell.name for cell in cells}) == 1 and len(units) == len(cells)
        if len(cells) > 1 and not is_one_value_in_several_units:
            raise TableError(
                f"the columns {cells[0].text!r} and {cells[1].text!r} could both be {column.name!r};"
                " rename the one that is not"
            )
        if cells:
            selected[column.name] = cells[0]
    return selected


def _describe_missing_header(layout: Sequence[Column], header: list[str], missing: list[Column]) -> str:
    if not header:
        names = ",".join(column.name for column in layout if not column.is_optional)
        return f"it has no header such as '{names}'; add one, and save it as UTF-8 text"
    names = " or ".join(repr(column.name) for column in missing)
    header_text = ",".join(header)[: 2 * MAX_QUOTED_LENGTH]
    units = {size: spelling for spelling, size in reversed(list(missing[0].units.items()))}
    unit_hint = f", and its unit if it has one ({', '.join(reversed(units.values()))})" if units else ""
    return f"it has no column {names} in the header {header_text!r}; check the name{unit_hint}"
