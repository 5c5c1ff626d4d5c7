import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.maps.landmark_file import COLUMNS
from mcl_py.tables import NumericTable, TableError

# Delimiter, decimal separator and thousands separator.
LOCALES = [(",", ".", ","), (";", ",", "."), ("\t", ",", "\u202f"), (";", ".", "'"), (",", ",", "."), ("|", ".", "")]


def read_rows(text):
    return [values for _, values in NumericTable(text.splitlines(keepends=True), [COLUMNS]).read_rows()]


@pytest.mark.parametrize(
    "text",
    [
        "id,x [metres],y [meters]\n7,1.27,-2.54\n",
        "id,x (in),y (inches)\n7,50,-100\n",
        "id,x in cm,y in mm\n7,127,-2540\n",
        "tagId,posX,position.y\n7,1.27,-2.54\n",
        "id x (mm) y (mm)\n7 1270 -2540\n",
        "id,x,y\n,cm,mm\n7,127,-2540\n",
        'id,x,y,note\n,-,-,\n7,1.27,-2.54,"first line\n\nlast line"\n',
        "sep=;\nid;x;y\n7;1,270;\N{MINUS SIGN}2,540\n",
        "id;x_mm;y_mm\n7;1 270;-2'540\n",
        'id,x_mm,y_mm\n7,"1,270.0","-2,540"\n',
        "id;x_mm;y_mm\n7;1.270;-2.540,00\n",
        "id,x,y,note; or remark\n# 3,1,1\n7,1.27,-2.54\n",
        "id,x,y\n7,1.27,-2.54,by the door,\n",
        "tag,id,x,y,x_std\ndoor,7,1.27,-2.54,9\n",
        "id,x (m),y,x (in)\n7,1.27,-2.54,50\n",
    ],
)
def test_header_and_number_spellings_give_the_same_row(text):
    assert read_rows(text) == [pytest.approx([7, 1.27, -2.54])]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id,x_mm,y_mm\n1,500,"1,250"\n', "line 2, 1,250 may have a decimal or a thousands separator"),
        ("id;x_mm;y_mm\n1;500;1.250\n", "1.250 may have"),
        ('id,x,y\n1,0.5,"1,250"\n', "1,250 may have"),
        ("id,x,y\n1,0,5,1,25\n", "5 cells, but the header has 3"),
        ("id,x,y,note\n1,0,5,2,door\n", "5 cells, but the header has 4"),
        ("id,x,y\n#1,0,5\n", "line 2 .* no number under 'id'"),
        ("id,x,y\n1,2\n", "no number under 'y'"),
        ("id,x (px),y\n1,2,3\n", r"no column 'x' in the header 'id,x \(px\),y'.*m, cm, mm, in, ft"),
        ("id,x,y,pos x\n1,2,3,4\n", "'x' and 'pos x' could both be"),
        ("1,2,3\n", "no header such as 'id,x,y'"),
        ("i\0d\0", "not UTF-8"),
    ],
)
def test_ambiguous_table_is_rejected_with_cause(text, cause):
    with pytest.raises(TableError, match=cause):
        read_rows(text)


@given(
    st.lists(st.tuples(st.integers(-(10**7), 10**7), st.integers(-3000, 3000)), min_size=1, max_size=4),
    st.integers(0, 4),
    st.sampled_from(LOCALES),
)
def test_millimeters_in_any_locale_are_read_correctly_or_rejected(points, decimal_count, locale):
    delimiter, decimal_separator, thousands_separator = locale
    translation = str.maketrans({".": decimal_separator, ",": thousands_separator})
    lines = [delimiter.join(["id", "x (mm)", "y (mm)"])]
    for point in points:
        cells = [f'"{value / 10**decimal_count:,.{decimal_count}f}"'.translate(translation) for value in point]
        lines.append(delimiter.join(["1", *cells]))
    try:
        rows = read_rows("\n".join(lines))
    except TableError as error:
        assert decimal_count in (0, 3) and "thousands separator" in str(error)
    else:
        assert rows == [
            pytest.approx([1, x / 10 ** (decimal_count + 3), y / 10 ** (decimal_count + 3)]) for x, y in points
        ]


@given(st.sampled_from(["", "id,x,y\n", "id;x_mm;y_mm\n"]), st.text("0123456789,;. \t\n\"'#e-idxym", max_size=60))
def test_arbitrary_text_gives_rows_or_one_line_error(header, text):
    try:
        rows = read_rows(header + text)
    except TableError as error:
        assert "\n" not in str(error)
    else:
        assert all(len(row) == 3 for row in rows)


def test_empty_cell_is_nan():
    ((_, x, y),) = read_rows("id,x,y\n1, ,2\n")
    assert math.isnan(x) and y == 2


def test_stray_quotes_do_not_swallow_rows():
    assert len(read_rows('id,x,y,note\n1,0,0,"door\n2,0,0,\n3,0,0,"dock\n4,0,0,6" pipe\n5,0,0,8"\n')) == 5
