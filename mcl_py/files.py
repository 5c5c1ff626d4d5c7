"""File helpers: output is written atomically, and replaces nothing unless asked to."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcl_py.errors import OutputError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_ERROR_LENGTH = 200
STAGING_PREFIX = ".partial-"
_input_paths = ContextVar[set[Path] | None]("input_paths", default=None)


def expand_user_path(text: str | Path) -> Path:
    """Return the path with `~` expanded. A shell does not expand it in a parameter file or in `--out=~/run`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def escape_surrogates(text: str) -> str:
    """Return `text` with the undecodable bytes of a file name as escape sequences, so that it encodes as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


@contextmanager
def track_inputs() -> Iterator[None]:
    """Collect the paths passed to `register_input` within the block."""
    token = _input_paths.set(set())
    try:
        yield
    finally:
        _input_paths.reset(token)


def register_input(path: Path) -> None:
    """Mark `path` as an input of the running command. Outside `track_inputs`, this has no effect."""
    if (paths := _input_paths.get()) is not None:
        paths.add(path)


def is_input(path: Path) -> bool:
    """Return whether `path` is the same file as a registered input, under any name or link."""
    for input_path in _input_paths.get() or ():
        with suppress(OSError):
            if path.samefile(input_path):
                return True
    return False


def format_error(error: BaseException) -> str:
    """Return the message of a third-party exception as a short clause, for use in an MclError."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split())[:MAX_ERROR_LENGTH].rstrip(".") or type(error).__name__


def refuse_existing(*paths: Path) -> None:
    """Raise OutputError if any of `paths` exists."""
    for path in paths:
        if os.path.lexists(path):
            raise OutputError(f"{path} already exists; choose another name, or pass --overwrite")


def create_unique_directory(path: Path) -> Path:
    """Create and return the first directory of `path`, `path-2`, `path-3` … that does not exist yet."""
    directory = path
    number = 1
    with _translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                directory.mkdir()
            except FileExistsError:
                number += 1
                directory = path.with_name(f"{path.name}-{number}")
            else:
                return directory


@contextmanager
def stage_directory(directory: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty staging directory, whose files are synced and moved into `directory` if the block succeeds."""
    with _translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=directory) as staging_directory:
            yield Path(staging_directory)
            moves = {Path(staging_directory, name): directory / name for name in list_files(Path(staging_directory))}
            for source in moves:
                with source.open("r+b") as file:
                    os.fsync(file.fileno())  # some file systems report a failed write only here
            if not overwrite:
                refuse_existing(*moves.values())
            for target in moves.values():
                target.parent.mkdir(parents=True, exist_ok=True)
            for source, target in moves.items():
                source.replace(target)


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of all files under `directory`."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def write_image(image: "Image", path: Path, image_format: str, **options: Any) -> None:
    """Encode in memory, because Pillow ignores a short write when it encodes to a file descriptor."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    path.write_bytes(buffer.getbuffer())


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path of the same name. The file or directory written there replaces `path` on success."""
    if not overwrite:
        refuse_existing(path)
    with stage_directory(path.parent, overwrite=overwrite) as staging_directory:
        yield staging_directory / path.name


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an OSError from the block as an OutputError that names `path`."""
    try:
        yield
    except OSError as error:
        directory = path.parent if path.name.startswith(STAGING_PREFIX) else path
        message = f"cannot write in {directory} ({format_error(error)}); free disk space, or choose another directory"
        raise OutputError(escape_surrogates(message)) from None
