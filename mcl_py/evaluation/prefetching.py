"""Decodes a recording in a child process, while this one runs the filter."""

from collections.abc import Iterator
from itertools import batched
from typing import Any, NamedTuple

from mcl_py.evaluation.forking import iterate_in_child
from mcl_py.evaluation.playback import EVENTS_PER_BATCH
from mcl_py.events import Event
from mcl_py.sources.recording import Recording


class _Batch(NamedTuple):
    """Consecutive events, and the recording's state after them."""

    events: tuple[Event, ...]
    progress: float
    start_stamp: int | None
    summary: dict[str, Any]


class PrefetchingRecording(Recording):
    """Has the events and the summary of `source`, which must not be read again: the child moves its offsets."""

    def __init__(self, source: Recording) -> None:
        super().__init__(source.path, source.window)
        self.topics = source.topics
        self._source = source
        self._batch = _Batch((), 0.0, None, {})

    def events(self) -> Iterator[Event]:
        with iterate_in_child(self._generate_batches) as batches:
            for self._batch in batches:
                self.start_stamp = self._batch.start_stamp
                yield from self._batch.events

    def get_progress(self) -> float:
        return self._batch.progress

    def create_summary(self) -> dict[str, Any]:
        return self._batch.summary

    def _generate_batches(self) -> Iterator[_Batch]:
        source = self._source
        for events in batched(source.events(), EVENTS_PER_BATCH):
            yield _Batch(events, source.get_progress(), source.start_stamp, {})
        yield _Batch((), source.get_progress(), source.start_stamp, source.create_summary())
