"""Opens a recording of any format: a ROS 2 or ROS 1 bag, a VEX log or a CARMEN log.

    grid = read_recorded_map(path, params)                    # the bag's own /map
    with open_recording(path, params, start=400, duration=30) as recording:
        recorded = recording.read_trajectory("tf")            # the bag's map→odom, composed with odometry
        recorded = recording.read_trajectory("/amcl_pose")    # any pose or odometry topic; see `recorded.frame`
        for event in recording.events():
            seconds = (event.stamp - recording.start_stamp) / SECOND

`start` and `duration` are seconds from the recording's start; in a bag, on the recorder's clock. A bag is sought
through its index, and its earlier static transforms are still delivered. `read_trajectory` covers the same window, and
may be called before or after `events`. All of these raise RecordingError.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mcl_py.errors import RecordingError
from mcl_py.files import format_error
from mcl_py.params import Params
from mcl_py.sources.bags.bag_file import BagFile
from mcl_py.sources.bags.recorded_outputs import read_grid
from mcl_py.sources.bags.recording import BagRecording
from mcl_py.sources.bags.storage import BAG_SUFFIXES, METADATA_FILE
from mcl_py.sources.logs.carmen import LOG_OPENERS, CarmenRecording
from mcl_py.sources.logs.vex_log import VexRecording
from mcl_py.sources.logs.vex_robot import read_robot
from mcl_py.sources.recording import Recording, TimeWindow
from mcl_py.sources.topic_selection import ChoicePrompt

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

FORMAT_SUFFIXES = (*BAG_SUFFIXES, *LOG_OPENERS, ".log", ".clf", ".txt", ".csv")


@contextmanager
def open_recording(
    path: str | Path,
    params: Params,
    prompt: ChoicePrompt = lambda question, choices: None,
    *,
    landmarks: bool = True,
    robot: str | Path | None = None,
    start: float = 0.0,
    duration: float | None = None,
) -> Iterator[Recording]:
    """Open `path` as a bag if it is named like one, as a VEX log if there is a `robot` file, else as a CARMEN log.

    `prompt` selects one of several candidate topics. If `landmarks` is false, a bag's observations are not read.
    """
    path = _normalize_bag_path(Path(path))
    window = TimeWindow(start, duration)
    with ExitStack() as stack:
        try:
            path.stat()
            if is_bag(path):
                if robot:
                    raise RecordingError(f"{path} is a bag, which has its mounts in TF; omit --robot")
                recording: Recording = BagRecording(BagFile(path, stack), params, prompt, landmarks, window)
            elif robot:
                recording = VexRecording(path, read_robot(Path(robot)), params, window)
            elif path.suffix.lower() == ".csv":
                raise RecordingError(f"{path} does not say where its sensors are; add --robot with a robot file")
            else:
                recording = CarmenRecording(path, stack.enter_context(path.open("rb")), params, window)
        except OSError as error:
            raise RecordingError(f"cannot open the recording {path} ({format_error(error)}); check the path") from None
        yield recording


def read_recorded_map(path: str | Path, params: Params, *, start: float = 0.0, duration: float | None = None) -> "Grid":
    """Return the last map on the bag's `map_topic` up to the window's end, or else the first after it."""
    if not is_bag(Path(path)):
        raise RecordingError(f"{path} is not a bag, so it contains no map; give one with --map")
    with open_bag(Path(path)) as bag:
        return read_grid(bag, params.map_topic, TimeWindow(start, duration))


@contextmanager
def open_bag(path: Path) -> Iterator[BagFile]:
    """Open a bag for access to its topics and messages."""
    with ExitStack() as stack:
        yield BagFile(_normalize_bag_path(path), stack)


def is_bag(path: Path) -> bool:
    """Return whether `path` is a directory, or an existing file with a bag's suffix."""
    path = _normalize_bag_path(path)
    return os.path.isdir(path) or (os.path.exists(path) and path.suffix.lower() in BAG_SUFFIXES)  # noqa: PTH110, PTH112 - they never raise


def get_recording_name(path: Path) -> str:
    """Return the file or directory name without the suffixes of its format."""
    path = _normalize_bag_path(path).resolve()
    while path.suffix.lower() in FORMAT_SUFFIXES:
        path = path.with_suffix("")
    return path.name or "run"


def _normalize_bag_path(path: Path) -> Path:
    return path.parent if path.name == METADATA_FILE else path
