"""Finds and opens the files of a bag: through their index where it is intact, and sequentially otherwise.

For a damaged file, rosbags, SQLite and the decompressors raise errors of nearly any class, so all are caught.
"""

import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rosbags import rosbag1, rosbag2

from mcl_py.errors import RecordingError
from mcl_py.files import format_error
from mcl_py.sources.bags.salvage import READERS, Record, zstd

METADATA_FILE = "metadata.yaml"
ROS1_SUFFIXES = (".bag", ".active")
ZSTD_SUFFIX = ".zstd"
BAG_SUFFIXES = (*READERS, ZSTD_SUFFIX)
ROS2_FILE_PATTERNS = ("*.mcap", "*.db3", "*.mcap.zstd", "*.db3.zstd")
DECOMPRESSION_BLOCK_BYTES = 1 << 16
# The files of a split bag are named COUNTER_PREFIX_DATE-TIME since Lyrical, and PREFIX_COUNTER before.
_SPLIT_NAME_PATTERNS = (
    re.compile(r"(?P<counter>\d+)_(?P<prefix>.*)_\d{4}(_\d\d){2}-\d\d(_\d\d){2}"),
    re.compile(r"(?P<prefix>.*)_(?P<counter>\d+)"),
)

Message = tuple[str, int, bytes]  # topic, the recorder's time in nanoseconds, serialized data


class IndexedStorage:
    """A bag or one of its files, read by rosbags. `stack` closes it."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._reader = rosbag1.Reader(path) if is_ros1_bag(path) else rosbag2.Reader(path)
        stack.enter_context(self._reader)
        self.start_time = self._reader.start_time
        self.end_time = self._reader.end_time
        self.message_counts = Counter[tuple[str, str]]()  # by topic and type
        for connection in self._reader.connections:
            self.message_counts[connection.topic, connection.msgtype] += connection.msgcount

    def read_messages(self, topics: Collection[str], begin: int | None, end: int | None) -> Iterator[Message]:
        if connections := [connection for connection in self._reader.connections if connection.topic in topics]:
            for connection, time, data in self._reader.messages(connections, begin, end):
                yield connection.topic, time, data


class SequentialStorage:
    """A file without a usable index, read from its start up to the first invalid record."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.start_time = 0
        self.end_time = 0
        self.message_counts = Counter[tuple[str, str]]()
        for record in self._read_records():
            if not self.message_counts:
                self.start_time = record.recorded_at
            self.end_time = max(self.end_time, record.recorded_at + 1)
            self.message_counts[record.topic, record.message_type] += 1

    def read_messages(self, topics: Collection[str], begin: int | None, end: int | None) -> Iterator[Message]:
        for topic, _, time, data in self._read_records():
            if topic in topics and (begin is None or begin <= time) and (end is None or time < end):
                yield topic, time, data

    def _read_records(self) -> Iterator[Record]:
        with suppress(Exception):
            yield from READERS[self._path.suffix.lower()](self._path)


Storage = IndexedStorage | SequentialStorage


def is_ros1_bag(path: Path) -> bool:
    return path.suffix.lower() in ROS1_SUFFIXES and not path.is_dir()


def open_storages(path: Path, stack: ExitStack) -> tuple[list[Storage], bool]:
    """Return the bag's storages in recorded order, and whether the bag is damaged or was never closed."""
    cause = "it has no messages"
    # rosbags ignores a write-ahead log, which holds the newest messages of a recorder that was killed.
    has_log = any(map(_find_write_ahead_log, path.glob("*.db3") if path.is_dir() else [path]))
    if not has_log and path.suffix.lower() != ZSTD_SUFFIX:
        try:
            return [IndexedStorage(path, stack)], False
        except Exception as error:
            cause = format_error(error)
    storages = [_open_file(_restore_file(file, stack), stack) for file in _list_files(path)]
    storages = [storage for storage in storages if storage.message_counts.total()]
    if not storages:
        raise RecordingError(f"cannot read the bag {path} ({cause}); copy or record it again")
    is_intact_archive = path.suffix.lower() == ZSTD_SUFFIX and isinstance(storages[0], IndexedStorage)
    return storages, not is_intact_archive


def _open_file(path: Path, stack: ExitStack) -> Storage:
    try:
        return IndexedStorage(path, stack)
    except Exception:
        return SequentialStorage(path)


def _list_files(path: Path) -> list[Path]:
    """Return the files of one recording in order, without using the metadata file, which is written last."""
    if not path.is_dir():
        return [path]
    files = [file for pattern in ROS2_FILE_PATTERNS for file in path.glob(pattern)]
    # The original is deleted only after its compression has finished.
    files = [file for file in files if not (file.suffix == ZSTD_SUFFIX and file.with_suffix("").exists())]
    names = [_parse_split_name(file) for file in files]
    if len({prefix for prefix, _ in names}) > 1 or len(set(names)) < len(names):
        raise RecordingError(f"{path} holds several recordings; give one of them, such as {min(files)}")
    if not files and not (path / METADATA_FILE).exists():
        raise RecordingError(f"{path} is not a bag; give the directory that contains {METADATA_FILE}, or a bag file")
    return sorted(files, key=_parse_split_name)


def _parse_split_name(path: Path) -> tuple[str, int]:
    """Return the prefix and the split counter in a file's name."""
    stem = Path(path.name.removesuffix(ZSTD_SUFFIX)).stem
    for pattern in _SPLIT_NAME_PATTERNS:
        if match := pattern.fullmatch(stem):
            return match["prefix"], int(match["counter"])
    return stem, -1


def _find_write_ahead_log(path: Path) -> Path | None:
    log_path = path.with_name(f"{path.name}-wal")
    return log_path if path.suffix == ".db3" and log_path.is_file() and log_path.stat().st_size else None


def _restore_file(path: Path, stack: ExitStack) -> Path:
    """Return `path`, or a temporary copy that is decompressed or has its write-ahead log applied."""
    log_path = _find_write_ahead_log(path)
    if not log_path and path.suffix.lower() != ZSTD_SUFFIX:
        return path
    try:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        if not log_path:
            return _decompress_file(path, directory / path.stem)
        shutil.copyfile(log_path, directory / log_path.name)
        copy = shutil.copyfile(path, directory / path.name)
    except OSError as error:
        raise RecordingError(
            f"cannot make a temporary copy of {path} ({format_error(error)}); set TMPDIR to a directory with free space"
        ) from None
    with suppress(sqlite3.Error), closing(sqlite3.connect(copy)) as database:
        database.execute("PRAGMA journal_mode = DELETE")  # merges the log into the database
    return copy


def _decompress_file(source: Path, target: Path) -> Path:
    """Decompress `source` up to its end or its first invalid block, and return `target`."""
    with zstd.open(source) as archive, target.open("wb") as file, suppress(EOFError, zstd.ZstdError):
        while block := archive.read1(DECOMPRESSION_BLOCK_BYTES):
            file.write(block)
    return target
