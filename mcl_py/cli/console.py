"""Messages, prompts and progress bars, which go to stderr; and text tables."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

MAX_WARNING_REPEATS = 5  # per logging call site
PROGRESS_FORMAT = "{desc} {percentage:3.0f} % |{bar}| {elapsed}, {remaining} to go"


class _WarningHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._counts: Counter[tuple[str, int]] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        self._counts[record.pathname, record.lineno] += 1
        count = self._counts[record.pathname, record.lineno]
        if count <= MAX_WARNING_REPEATS:
            suffix = " (no more of these are shown)" if count == MAX_WARNING_REPEATS else ""
            print_message(f"warning: {record.getMessage()}{suffix}")


def print_message(text: str) -> None:
    """Print `text` on stderr, above the progress bar if there is one."""
    from tqdm import tqdm

    tqdm.write(text, file=sys.stderr)


@contextmanager
def show_progress(name: str) -> Iterator[Callable[[float], object]]:
    """Yield a function that sets a progress bar to a fraction. The bar is shown only if stderr is a terminal."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread is not needed with miniters=0, and would prevent forking
    with tqdm(desc=name, total=100, bar_format=PROGRESS_FORMAT, disable=None, leave=False, miniters=0) as bar:
        yield lambda fraction: bar.update(int(100 * fraction) - bar.n)


@contextmanager
def redirect_warnings() -> Iterator[None]:
    """Print the library's warnings within the block."""
    logger = logging.getLogger("mcl_py")
    handler = _WarningHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Print one message if a kernel has to be compiled within the block."""
    logger = logging.getLogger("mcl_py.kernels")
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.levelno == logging.INFO)  # `redirect_warnings` prints the others
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def prompt_choice(question: str, choices: Sequence[str]) -> str | None:
    """Return the choice that the user selects, or None without a terminal or at the end of input."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    choice_by_number = {str(number): choice for number, choice in enumerate(choices, 1)}
    print_message("\n".join([question, *(f"  {number}) {choice}" for number, choice in choice_by_number.items())]))
    while True:
        print(f"Choose 1 to {len(choices)}: ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        answer = choice_by_number.get(line.strip(), line.strip())
        if not line or answer in choices:
            return answer or None


def format_table(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str] = str.ljust) -> str:
    """Return `rows` as aligned columns of printable text."""
    cells = [[replace_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(justify, row, widths)).rstrip() for row in cells)


def replace_control_characters(text: str) -> str:
    """Return `text` without terminal control sequences, which a name from a recording could contain."""
    return "".join(character if character.isprintable() else "?" for character in text)
