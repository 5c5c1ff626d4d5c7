"""A fast path for TF, which accounts for most of the messages that a replay or a node receives.

A publisher repeats the same frames, so its messages share one CDR layout. The first is decoded in full; each later
one takes a single `struct` call, and creates no message objects.
"""

import struct
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any

from mcl_py.events import SECOND
from mcl_py.sources.messages.parsing import StampedTransform, transforms_from_message

MAX_LAYOUTS = 200
MAX_LAYOUTS_PER_SIZE = 8
CDR_HEADER_SIZE = 4  # alignment is counted from its end
HEADER_FIELD_COUNT = 2  # the encoding, and the number of transforms
TRANSFORM_FIELD_COUNT = 11  # seconds, nanoseconds, two frame names, translation and rotation


class _Layout:
    """The little-endian CDR layout of the TF messages that have the same frames as `msg`."""

    def __init__(self, msg: Any, data: bytes) -> None:
        layout = "<2s2xI"
        constant_indices = [*range(HEADER_FIELD_COUNT)]
        self._edges = []  # parent, child and the index of the first field
        for number, (parent, child, _, _) in enumerate(transforms_from_message(msg)):
            index = HEADER_FIELD_COUNT + number * TRANSFORM_FIELD_COUNT
            self._edges.append((parent, child, index))
            constant_indices += [index + 2, index + 3]
            layout += "iI"
            stamped = msg.transforms[number]
            for name, next_alignment in ((stamped.header.frame_id, 4), (stamped.child_frame_id, 8)):
                layout += f"{4 + len(name.encode()) + 1}s"  # with its length and its terminator
                layout += f"{(CDR_HEADER_SIZE - struct.calcsize(layout)) % next_alignment}x"
            layout += "7d"
        self._struct = struct.Struct(layout)
        self._get_constants = itemgetter(*constant_indices)
        self._constants = self._get_constants(self._struct.unpack_from(data))

    def unpack_transforms(self, data: bytes) -> list[StampedTransform] | None:
        """Return the transforms in `data`, or None if it has other frames."""
        fields = self._struct.unpack_from(data)
        if self._get_constants(fields) != self._constants:
            return None
        transforms = []
        for parent, child, index in self._edges:
            seconds, nanoseconds, _, _, x, y, z, qx, qy, qz, qw = fields[index : index + TRANSFORM_FIELD_COUNT]
            transforms.append((parent, child, seconds * SECOND + nanoseconds, (x, y, z, qw, qx, qy, qz)))
        return transforms


class TfDecoder:
    """Decodes one topic's `TFMessage`s. `decode_message` is the general decoder."""

    def __init__(self, decode_message: Callable[[bytes], Any]) -> None:
        self._decode_message = decode_message
        self._layouts: dict[int, list[_Layout]] = {}  # by message size
        self._attempt_count = 0

    def decode_transforms(self, data: bytes) -> list[StampedTransform]:
        for layout in self._layouts.get(len(data), ()):
            if (transforms := layout.unpack_transforms(data)) is not None:
                return transforms
        msg = self._decode_message(data)
        transforms = transforms_from_message(msg)
        if self._attempt_count < MAX_LAYOUTS:
            self._attempt_count += 1
            self._add_layout(msg, data, transforms)
        return transforms

    def _add_layout(self, msg: Any, data: bytes, expected: list[StampedTransform]) -> None:
        """Keep the layout if it reproduces `expected`. It does not for ROS 1, big-endian or compressed messages."""
        layouts = self._layouts.setdefault(len(data), [])
        with suppress(struct.error):
            layout = _Layout(msg, data)
            if len(layouts) < MAX_LAYOUTS_PER_SIZE and layout.unpack_transforms(data) == expected:
                layouts.append(layout)
