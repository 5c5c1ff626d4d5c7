"""Diagnoses of clock offsets and timeouts, shared by the node and `mcl_py check`."""

from mcl_py.events import SECOND

MAX_ODOMETRY_CLOCK_OFFSET_NS = 5 * SECOND
MAX_READING_CLOCK_OFFSET_NS = SECOND
MIN_TIMEOUT_S = 2.0
TIMEOUT_PERIOD_COUNT = 3
SECONDS_PER_DAY = 86_400


def diagnose_reading_clock(offset: int, subject: str = "the readings' stamps") -> str | None:
    """Return a diagnosis if `offset`, a reading's stamp minus the newest odometry stamp in ns, is too large."""
    if abs(offset) <= MAX_READING_CLOCK_OFFSET_NS:
        return None
    return f"{subject} are {_format_offset(offset)} odometry's; make the drivers use one clock"


def diagnose_odometry_clock(offset: int, clock_name: str) -> str | None:
    """Return a diagnosis if `offset`, an odometry stamp minus its receive time in ns, is too large."""
    if abs(offset) <= MAX_ODOMETRY_CLOCK_OFFSET_NS:
        return None
    return (
        f"odometry's stamps are {_format_offset(offset)} {clock_name}; set use_sim_time alike on all nodes"
        " (true with a bag or a simulator), or synchronise the computers' clocks"
    )


def has_timed_out(elapsed_seconds: float, period: float) -> bool:
    """Return whether a stream with this `period`, in seconds, has stopped after `elapsed_seconds` with no message."""
    return elapsed_seconds >= max(MIN_TIMEOUT_S, TIMEOUT_PERIOD_COUNT * period)


def _format_offset(offset: int) -> str:
    seconds = abs(offset) / SECOND
    magnitude = f"{seconds:,.1f} s" if seconds < SECONDS_PER_DAY else f"{seconds / SECONDS_PER_DAY:,.0f} days"
    return f"{magnitude} {'ahead of' if offset > 0 else 'behind'}"
