"""The commands in docs/migration.md."""

import re
from pathlib import Path

GUIDE_PATH = Path(__file__).parents[2] / "docs/migration.md"


def test_nav2_is_started_through_bringup_without_localization():
    """`navigation_launch.py` omits the keepout and speed mask servers from Kilted on."""
    (command,) = re.findall(r"^ros2 launch nav2_bringup (.+)", GUIDE_PATH.read_text(encoding="utf-8"), re.MULTILINE)
    launch_file, *arguments = command.split()
    assert launch_file == "bringup_launch.py"
    assert "use_localization:=False" in arguments
