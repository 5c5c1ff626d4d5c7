"""Parses numbers in any locale's spelling: 1,250.5 and 1.250,5 and 1 250,5."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable

_SPACE_GROUPED = re.compile(r"[+-]?\d{1,3}(?:[ '\u2019]\d{3})+(?:[.,]\d*)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,250 is either 1.25 or 1250
_POINT_DECIMAL = re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?(?:[eE][+-]?\d+)?")
_MISSING_VALUES = ("", "na", "n/a", "#n/a")
_SWAP_SEPARATORS = str.maketrans(".,", ",.")


class AmbiguousNumberError(Exception):
    """A number's separator may mark decimals or thousands."""


class NumberFormat:
    """The decimal separator of a table, inferred from the `cells` that allow only one reading.

    `delimiter` is the one between the table's cells.
    """

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        self._delimiter = delimiter
        self._decimal_separators = {_find_decimal_separator(cell) for cell in cells} - {""}

    def create_parser(self, is_usually_whole: bool) -> Callable[[str], float]:
        """Return a parser for one column, which gives NaN for a missing value.

        It raises ValueError for text, and AmbiguousNumberError. `is_usually_whole` describes ids and small units such
        as millimeters, in which 1.250 probably has a thousands separator.
        """
        replacements = {separator: self._resolve_separator(separator, is_usually_whole) for separator in ".,"}

        def parse_any(cell: str) -> float:
            text = _normalize_number(cell)
            if match := _AMBIGUOUS.fullmatch(text):
                if (replacement := replacements[match[1]]) is None:
                    raise AmbiguousNumberError(
                        f"{text} may have a decimal or a thousands separator; save the numbers without thousands"
                        " separators, and with more or fewer than three decimals"
                    )
                return float(text.replace(match[1], replacement))
            if separator := _find_decimal_separator(text):
                return float((text if separator == "." else text.translate(_SWAP_SEPARATORS)).replace(",", ""))
            return math.nan if text.lower() in _MISSING_VALUES else float(text)

        def parse_point_first(cell: str) -> float:
            try:
                return float(cell)
            except ValueError:
                return parse_any(cell)

        return parse_point_first if replacements["."] == "." else parse_any

    def _resolve_separator(self, separator: str, is_usually_whole: bool) -> str | None:
        """Return what replaces `separator` in a number such as 1,250: "." or "", or None if that is undecidable."""
        known = self._decimal_separators
        if separator in known:
            return None if len(known) > 1 and is_usually_whole else "."
        if known:
            return "" if is_usually_whole else None
        is_conventional = separator == "." or self._delimiter == ";"  # semicolons come with decimal commas
        return "." if is_conventional and not is_usually_whole else None


def _normalize_number(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[^\d.,+-]", "", text) if _SPACE_GROUPED.fullmatch(text) else text


def _find_decimal_separator(cell: str) -> str:
    """Return the decimal separator that `cell` implies, or "" if it implies none or is not a number."""
    text = _normalize_number(cell)
    is_point = bool(_POINT_DECIMAL.fullmatch(text))
    is_comma = bool(_POINT_DECIMAL.fullmatch(text.translate(_SWAP_SEPARATORS)))
    return "" if is_point == is_comma or not re.search(r"\d", text) else "." if is_point else ","
