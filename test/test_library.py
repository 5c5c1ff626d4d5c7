"""The public API, as docs/library.md uses it."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from mcl_py import api

ROOT = Path(__file__).parent.parent
MANUAL = (ROOT / "docs/library.md").read_text(encoding="utf-8")


def test_manual_describes_every_public_name():
    assert [name for name in api.__all__ if f"`{name}" not in MANUAL and f"{name}(" not in MANUAL] == []


def test_first_manual_example_reaches_tracking(capsys):
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("tracking Pose(x=")


def test_reading_without_a_sensor_model_raises_an_error():
    @dataclass
    class CustomReading:
        stamp: int = 0
        sensor: str = "custom"

    with pytest.raises(api.MclError, match="no sensor model takes a CustomReading"):
        api.Mcl(api.load_map("mat"), api.Params()).correct(CustomReading())
