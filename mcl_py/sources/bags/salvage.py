"""Sequential readers for bag files that were never closed, and so lack the index that rosbags requires.

Each reader yields records until the file ends, or raises an error at the first invalid one. The formats are specified
at https://mcap.dev/spec and https://wiki.ros.org/Bags/Format/2.0.
"""

import bz2
import sqlite3
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame

from mcl_py.events import SECOND

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_RECORD_BYTES = 1 << 30  # a larger length field is corrupt
DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "bz2": bz2.decompress,
    "lz4": lz4.frame.decompress,
    "zstd": zstd.decompress,
}

MCAP_MAGIC = b"\x89MCAP0\r\n"
MCAP_OP_SCHEMA = 3
MCAP_OP_CHANNEL = 4
MCAP_OP_MESSAGE = 5
MCAP_OP_CHUNK = 6
MCAP_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
MCAP_CHUNK_HEADER = struct.Struct("<QQQI")  # start time, end time, uncompressed size, CRC
MCAP_MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel id, sequence number, log time, publish time

ROS1_MAGIC = b"#ROSBAG V2.0\n"
ROS1_OP_MESSAGE = b"\x02"
ROS1_OP_CHUNK = b"\x05"
ROS1_OP_CONNECTION = b"\x07"

Channels = dict[int, tuple[str, str]]  # topic and message type, by id


class Record(NamedTuple):
    topic: str
    message_type: str
    recorded_at: int  # nanoseconds on the recorder's clock
    data: bytes


def read_sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # otherwise SQLite rejects a file shorter than its header says
        channels = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
        for topic_id, time, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            topic, message_type = channels[topic_id]
            yield Record(topic, message_type, int(time), bytes(data))


def read_mcap(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        _check_magic(file, MCAP_MAGIC)
        yield from _read_mcap_records(file, {}, {})


def read_ros1(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        _check_magic(file, ROS1_MAGIC)
        yield from _read_ros1_records(file, {})


READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    ".db3": read_sqlite,
    ".mcap": read_mcap,
    ".bag": read_ros1,
    ".active": read_ros1,
}


def _read_mcap_records(file: BinaryIO, schemas: dict[int, str], channels: Channels) -> Iterator[Record]:
    while header := file.read(MCAP_RECORD_HEADER.size):
        opcode, size = MCAP_RECORD_HEADER.unpack(header)
        if opcode == MCAP_OP_CHUNK:
            file.read(MCAP_CHUNK_HEADER.size)
            compression = _read_prefixed(file).decode()
            size = int.from_bytes(file.read(8), "little")
            if compression:  # an uncompressed chunk's records follow inline, so a partial one is still read
                chunk = DECOMPRESSORS[compression](_read_exactly(file, size))
                yield from _read_mcap_records(BytesIO(chunk), schemas, channels)
            continue
        body = _read_exactly(file, size)
        record_id, schema_id = struct.unpack_from("<HH", body)
        if opcode == MCAP_OP_SCHEMA:
            schemas[record_id] = _read_prefixed(BytesIO(body[2:])).decode()
        elif opcode == MCAP_OP_CHANNEL:
            channels[record_id] = _read_prefixed(BytesIO(body[4:])).decode(), schemas.get(schema_id, "")
        elif opcode == MCAP_OP_MESSAGE:
            _, _, log_time, _ = MCAP_MESSAGE_HEADER.unpack_from(body)
            yield Record(*channels[record_id], log_time, body[MCAP_MESSAGE_HEADER.size :])


def _read_ros1_records(file: BinaryIO, channels: Channels) -> Iterator[Record]:
    while header_size := file.read(4):
        fields = _parse_ros1_fields(_read_exactly(file, int.from_bytes(header_size, "little")))
        connection_id = int.from_bytes(fields.get(b"conn", b""), "little")
        if fields[b"op"] == ROS1_OP_CHUNK and fields[b"compression"] == b"none":
            file.read(4)  # the chunk's length; its records follow inline
            continue
        body = _read_prefixed(file)
        if fields[b"op"] == ROS1_OP_CHUNK:
            chunk = DECOMPRESSORS[fields[b"compression"].decode()](body)
            yield from _read_ros1_records(BytesIO(chunk), channels)
        elif fields[b"op"] == ROS1_OP_CONNECTION:
            message_type = _parse_ros1_fields(body)[b"type"].decode().replace("/", "/msg/")
            channels[connection_id] = fields[b"topic"].decode(), message_type
        elif fields[b"op"] == ROS1_OP_MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
            yield Record(*channels[connection_id], seconds * SECOND + nanoseconds, body)


def _parse_ros1_fields(data: bytes) -> dict[bytes, bytes]:
    file = BytesIO(data)
    fields = {}
    while file.tell() < len(data):
        name, value = _read_prefixed(file).split(b"=", 1)
        fields[name] = value
    return fields


def _check_magic(file: BinaryIO, magic: bytes) -> None:
    if file.read(len(magic)) != magic:
        raise ValueError(f"the file does not start with {magic!r}")


def _read_prefixed(file: BinaryIO) -> bytes:
    """Read a field that is prefixed with its length as a little-endian uint32."""
    return _read_exactly(file, int.from_bytes(_read_exactly(file, 4), "little"))


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    if size > MAX_RECORD_BYTES or len(data := file.read(size)) < size:
        raise EOFError("the file ends inside a record")
    return data
