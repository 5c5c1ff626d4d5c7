"""Draws the figure of a run in a child process, which imports matplotlib while this one runs the filter."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from mcl_py.evaluation.forking import iterate_in_child, open_pipe


class FigureProcess:
    """The parent's handle on a child that saves one figure."""

    def __init__(self, request_writer: BinaryIO, replies: Iterator[None]) -> None:
        self._request_writer = request_writer
        self._replies = replies

    def submit_figure(self, path: Path, arguments: tuple[Any, ...], annotations: tuple[Any, ...]) -> None:
        """Start saving `create_run_figure(*arguments, Annotations(*annotations))` to `path`."""
        with suppress(BrokenPipeError), self._request_writer:  # `wait_until_saved` raises the cause
            pickle.dump((path, arguments, annotations), self._request_writer, pickle.HIGHEST_PROTOCOL)

    def wait_until_saved(self) -> None:
        next(self._replies)


@contextmanager
def start_figure_process() -> Iterator[FigureProcess]:
    """Yield a child process that lives until the end of the block. Requires `can_fork`."""
    with open_pipe() as (reader, writer):

        def save_requested_figure() -> Iterator[None]:
            from matplotlib.figure import Figure

            from mcl_py.evaluation.plots.run_figure import Annotations, create_run_figure

            writer.close()  # so that the read fails once the parent has exited
            warm_up_figure = Figure((1, 1))
            warm_up_figure.add_subplot()
            warm_up_figure.savefig(io.BytesIO())  # loads the backend and the fonts
            path, (grid, run, reference, title), annotations = pickle.load(reader)
            create_run_figure(grid, run, reference, title, Annotations(*annotations)).savefig(path)
            yield None

        with iterate_in_child(save_requested_figure) as replies:
            reader.close()
            yield FigureProcess(writer, replies)
