"""CARMEN logs (Montemerlo, Roy and Thrun, 2003), the text format of the classic laser data sets."""

import bz2
import gzip
import io
import logging
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mcl_py.errors import MessageError, RecordingError
from mcl_py.events import MAX_STAMP_S, SECOND, Event, Odometry, Scan, validate_pose
from mcl_py.files import format_error
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.params import Params
from mcl_py.sources.recording import WHOLE_RECORDING, Recording, TimeWindow

log = logging.getLogger(__name__)

LOG_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_LINE_LENGTH = 2_000_000
RANGE_MAX_M = 80.0  # SICK lasers report about 81.9 m for no return
NO_RETURN_MARGIN_M = 0.1  # ROBOTLASER1 lines may report no return slightly below their maximum range
NARROW_RAY_COUNTS = (400, 401)  # SICK's 0.25° mode
NARROW_FIELD_OF_VIEW_RAD = math.radians(100)

DEFAULT_SCAN_PERIOD_S = 0.2  # assumed while the log's clock does not advance
MIN_SCAN_PERIOD_S = 0.001
MAX_STAMP_CORRECTION_S = 2.0  # a step that would need more is a jump in the odometry

# The offset between a line's two poses is the mount if it stays constant while the robot drives.
MOUNT_PROBE_DISTANCE_M = 10.0
MOUNT_PROBE_LINE_COUNT = 2000
MOUNT_TOLERANCE = 0.02, 0.02, 0.01  # x, y, yaw
MIN_CONSTANT_MOUNT_FRACTION = 0.9
MAX_MOUNT_DISTANCE_M = 5.0
MOUNT_PARAMS = ("robot_frontlaser_offset", "robot_frontlaser_side_offset", "robot_frontlaser_angular_offset")
RANGE_MAX_PARAM = "robot_front_laser_max"


class _LaserLine(NamedTuple):
    range_fields: list[str]  # converted to numbers only inside the time window
    angle_min: float
    angle_increment: float
    range_max: float
    laser_pose: Pose
    base_pose: Pose
    seconds: float


class CarmenRecording(Recording):
    """Each laser line has the odometry at its own stamp, so the ODOM lines, whose stamps are unreliable, are unused."""

    def __init__(self, path: Path, file: BinaryIO, params: Params, window: TimeWindow = WHOLE_RECORDING) -> None:
        super().__init__(path, window)
        self.corrected_stamp_count = 0
        self._file = file
        self._file_size = path.stat().st_size
        self._params = params
        self._log_params = dict.fromkeys(MOUNT_PARAMS, 0.0) | {RANGE_MAX_PARAM: RANGE_MAX_M}
        self._window_progress = 0.0

    def events(self) -> Iterator[Event]:
        mount = self._estimate_mount()
        has_scan = False
        for line_number, line, stamp in self._read_window():
            range_max = min(line.range_max, self._log_params[RANGE_MAX_PARAM])
            try:
                with np.errstate(over="ignore"):
                    ranges = np.array(line.range_fields, np.float32)
                scan = Scan(stamp, ranges, line.angle_min, line.angle_increment, range_max, mount=mount)
            except (ValueError, MessageError) as error:
                self._record_skip(
                    f"line {line_number} is not a valid scan ({format_error(error)}); correct or delete it"
                )
                continue
            has_scan = True
            yield Odometry(stamp, line.base_pose)
            yield scan
        self._window_progress = 1.0
        if not has_scan:
            cause = self.first_skip_reason or "it has no FLASER or ROBOTLASER1 line; give a bag or a CARMEN log"
            if self.start_stamp is not None and self.window != WHOLE_RECORDING:
                cause = "none is in the selected interval; give another start or a longer duration"
            raise RecordingError(f"there is no scan in {self.path}: {cause}")
        if self.corrected_stamp_count:
            log.warning(
                "%d stamps were too close for the robot's motion, and were moved later", self.corrected_stamp_count
            )
        self._log_data_loss()

    def get_progress(self) -> float:
        file_progress = 1.0 if self._file.closed or not self._file_size else self._file.tell() / self._file_size
        return max(file_progress, self._window_progress)

    def create_summary(self) -> dict[str, Any]:
        return super().create_summary() | {"stamps_mended": self.corrected_stamp_count}

    def _estimate_mount(self) -> Pose:
        """Return the offset between the lines' two poses or, if SLAM has corrected one of them, the header's offset."""
        offsets = []
        first_pose = None
        for _, line in islice(self._read_laser_lines(), MOUNT_PROBE_LINE_COUNT):
            offsets.append(line.base_pose.to(line.laser_pose))
            first_pose = first_pose or line.base_pose
            if first_pose.to(line.base_pose).length > MOUNT_PROBE_DISTANCE_M:
                break
        self.skipped_count = 0  # the replay reads these lines again
        if offsets:
            differences = np.array(offsets) - offsets[0]
            differences[:, 2] = wrap_angle(differences[:, 2])
            median = np.median(differences, axis=0)
            constant_fraction = (abs(differences - median) < MOUNT_TOLERANCE).all(axis=1).mean()
            mount = Pose(*(median + offsets[0]).tolist())
            if constant_fraction >= MIN_CONSTANT_MOUNT_FRACTION and mount.length < MAX_MOUNT_DISTANCE_M:
                return mount
        return Pose(*(self._log_params[name] for name in MOUNT_PARAMS))

    def _read_window(self) -> Iterator[tuple[int, _LaserLine, int]]:
        """Yield the line number, the line and its corrected stamp, for the laser lines in the time window."""
        previous_line = None
        stamp = begin = end = 0
        for line_number, line in self._read_laser_lines():
            logged_stamp = round(line.seconds * 1e6) * 1000 if 0 <= line.seconds < MAX_STAMP_S else 0
            if previous_line is None:
                stamp = self.start_stamp = logged_stamp
                begin, end = self.window.compute_bounds(stamp)
            else:
                stamp = self._correct_stamp(line, logged_stamp, previous_line, stamp)
            previous_line = line
            if self.window.duration and stamp >= end:
                return
            if stamp >= begin:
                self.corrected_stamp_count += stamp != logged_stamp
                self._window_progress = (stamp - begin) / max(end - begin, 1)
                yield line_number, line, stamp
        if self.start_stamp is not None and stamp < begin:
            raise self.window.create_empty_error(self.path, stamp - self.start_stamp)

    def _correct_stamp(self, line: _LaserLine, stamp: int, previous_line: _LaserLine, previous_stamp: int) -> int:
        """Return `stamp`, or a later one if the step from `previous_line` would exceed the robot's maximum speed."""
        step = previous_line.base_pose.to(line.base_pose)
        min_seconds = max(step.length / self._params.max_speed, abs(step.yaw) / self._params.max_turn_rate)
        if min_seconds > MAX_STAMP_CORRECTION_S:
            min_seconds = 0.0
        if stamp > previous_stamp + min_seconds * SECOND:
            return stamp
        period = DEFAULT_SCAN_PERIOD_S if line.seconds == previous_line.seconds else MIN_SCAN_PERIOD_S
        return previous_stamp + round(max(min_seconds, period) * SECOND)

    def _read_laser_lines(self) -> Iterator[tuple[int, _LaserLine]]:
        """Yield the valid laser lines with their line numbers, from the start of the file."""
        parsers = _PARSERS
        for line_number, text in enumerate(self._read_text_lines(), 1):
            keyword = (text[:40].split() or [""])[0].upper()
            if keyword == "PARAM":
                self._store_param(text.split())
            elif keyword in parsers:
                parsers = {keyword: parsers[keyword]}  # newer logs contain each scan in both formats
                try:
                    line = parsers[keyword](text.split()[1:])
                    validate_pose(line.base_pose, "the odometry")
                    validate_pose(line.laser_pose, "the laser's pose")
                except (ValueError, IndexError, MessageError) as error:
                    if text.endswith("\n"):
                        cause = format_error(error)
                        self._record_skip(
                            f"line {line_number} is not a valid {keyword} ({cause}); correct or delete it"
                        )
                    else:
                        self.is_truncated = True
                else:
                    yield line_number, line

    def _read_text_lines(self) -> Iterator[str]:
        self._file.seek(0)
        opener = LOG_OPENERS.get(self.path.suffix.lower())
        text = io.TextIOWrapper(opener(self._file) if opener else self._file, encoding="utf-8-sig", errors="replace")
        is_first_line = True
        try:
            while line := text.readline(MAX_LINE_LENGTH):
                if is_first_line and "\0" in line:
                    raise RecordingError(f"{self.path} is not UTF-8 text, nor named as a bag (.mcap, .db3, .bag)")
                is_first_line = False
                yield line
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if is_first_line:
                raise RecordingError(f"cannot read {self.path} ({format_error(error)}); copy it again") from None
            self.is_truncated = True
        finally:
            if not self._file.closed:
                text.detach()  # otherwise the wrapper closes the file when it is collected

    def _store_param(self, fields: list[str]) -> None:
        with suppress(ValueError, IndexError):
            name = fields[1].lower()
            if name in self._log_params and math.isfinite(float(fields[2])):
                self._log_params[name] = float(fields[2])


def _parse_flaser(fields: list[str]) -> _LaserLine:
    """Parse: ray count, ranges, laser pose, base pose, stamp, host and optionally the logger's stamp."""
    ranges, rest = _split_counted(fields)
    if not 8 <= len(rest) <= 9:
        raise ValueError(f"it has {len(fields)} fields, where {len(ranges)} ranges need {len(ranges) + 10}")
    field_of_view = NARROW_FIELD_OF_VIEW_RAD if len(ranges) in NARROW_RAY_COUNTS else math.pi
    # An even ray count omits the last ray of the field of view.
    increment = field_of_view / max(len(ranges) - len(ranges) % 2, 1)
    laser_pose = _parse_pose(rest[:3])
    base_pose = _parse_pose(rest[3:6])
    return _LaserLine(ranges, -field_of_view / 2, increment, RANGE_MAX_M, laser_pose, base_pose, float(rest[6]))


def _parse_robotlaser(fields: list[str]) -> _LaserLine:
    """Parse: type, start angle, field of view, increment, maximum range, accuracy, mode, ranges and remissions.

    They are followed by the laser pose, the base pose, five motion values, the stamp and the host.
    """
    ranges, rest = _split_counted(fields[7:])
    _, rest = _split_counted(rest)
    if len(rest) < 13:
        raise ValueError(f"it has {len(rest)} fields after the remissions, expected at least 13")
    range_max = float(fields[4]) - NO_RETURN_MARGIN_M
    laser_pose = _parse_pose(rest[:3])
    base_pose = _parse_pose(rest[3:6])
    return _LaserLine(ranges, float(fields[1]), float(fields[3]), range_max, laser_pose, base_pose, float(rest[11]))


_PARSERS = {"FLASER": _parse_flaser, "ROBOTLASER1": _parse_robotlaser}


def _split_counted(fields: list[str]) -> tuple[list[str], list[str]]:
    """Return the items of a list that is prefixed with its length, and the fields after it."""
    end = 1 + max(int(fields[0]), 0)
    return fields[1:end], fields[end:]


def _parse_pose(fields: list[str]) -> Pose:
    return Pose(*map(float, fields))
