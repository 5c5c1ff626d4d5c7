import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import RecordingError
from mcl_py.sources.logs.reference import read_reference

QZ = math.sin(0.25)
QW = math.cos(0.25)
FORMATS = {
    "tum": f"# a comment\n10.5 1.5 2 0 0 0 {QZ} {QW}\n\n11 3 4 0 0 0 0 1\n",
    "tum with its header": f"# timestamp tx ty tz qx qy qz qw\n10.5 1.5 2 0 0 0 {QZ} {QW}\n11 3 4 0 0 0 0 1",
    "csv out of order": "stamp,x,y,yaw,status\n11,3,4,0,lost\n10.5,1.5,2,0.5,tracking\n",
    "spreadsheet": '\ufeffRun 3, Monday;;;\r\n;;;\r\n"Theta";X;Y;Time (s)\r\n0,5;1,5;2;10,5\r\n;;;\r\n0;3;4;11\r\n',
    "units": f"t [ms]\tx_mm\ty (cm)\tyaw_deg\n10500\t1500\t200\t{math.degrees(0.5)}\n11000\t3000\t400\t0\n",
    "inches": f"t (seconds),x (in),y_in,yaw\n10.5,{1.5 / 0.0254},{2 / 0.0254},0.5\n11,{3 / 0.0254},{4 / 0.0254},0\n",
    "gaps": "t,x,y,yaw\n10.5,1.5,2,0.5\n10.6,nan,nan,nan\n10.7,,,\n11,3,4,0\n",
}


def read_text(directory, text):
    (directory / "truth").write_bytes(text.encode())
    return read_reference(directory / "truth")


@pytest.mark.parametrize("table_format", FORMATS)
def test_all_formats_give_the_same_poses(table_format, tmp_path):
    stamps, poses = read_text(tmp_path, FORMATS[table_format])
    assert stamps.tolist() == [10_500_000_000, 11_000_000_000]
    assert poses == pytest.approx(np.array([[1.5, 2, 0.5], [3, 4, 0]]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,x,y,yaw\n", "no poses"),
        ("1,2,3,4\n", "header"),
        ("t,x,y,yaw\n1,2,three,4\n", "line 2"),
        ("t,x,y,yaw\n1.7e18,0,0,0", "seconds"),
    ],
)
def test_invalid_reference_is_rejected_with_cause(text, cause, tmp_path):
    with pytest.raises(RecordingError, match=cause):
        read_text(tmp_path, text)


@given(st.text('0123456789,;. \n"e-', max_size=80))
def test_arbitrary_rows_give_finite_poses_or_error(tmp_path_factory, rows):
    try:
        stamps, poses = read_text(tmp_path_factory.getbasetemp(), f"t,x,y,yaw\n1,2,3,4\n{rows}")
    except RecordingError as error:
        assert "line" in str(error)
    else:
        assert np.isfinite(poses).all()
        assert (np.diff(stamps) > 0).all()
