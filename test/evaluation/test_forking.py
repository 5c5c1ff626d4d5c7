"""Work in forked processes gives the same results, warnings and errors as in the calling process."""

import logging
import os
import signal
import sys

import pytest

from mcl_py.cli.main import main
from mcl_py.errors import MclError, RecordingError
from mcl_py.evaluation import forking
from mcl_py.evaluation.forking import iterate_in_child

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning"),
]


def test_items_log_records_and_error_reach_the_parent(caplog):
    def generate_items():
        logging.getLogger("mcl_py.test").warning("value %d", 7)
        yield os.getpid()
        raise RecordingError("truncated")

    with iterate_in_child(generate_items) as items:
        assert next(items) != os.getpid()
        assert caplog.messages == ["value 7"]
        with pytest.raises(RecordingError, match=r"^truncated$"):
            next(items)


def test_child_is_reaped_when_the_parent_stops_early():
    with iterate_in_child(lambda: iter(os.getpid, 0)) as items:
        process_id = next(items)
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


def test_killed_child_is_an_error_instead_of_the_end_of_the_items():
    with (
        iterate_in_child(lambda: [signal.raise_signal(signal.SIGKILL)]) as items,
        pytest.raises(MclError, match="killed"),
    ):
        list(items)


def test_localize_writes_the_same_files_with_and_without_children(tmp_path, monkeypatch):
    assert main(["simulate", "tracking", "--duration", "8", "--bag", "--no-plot", "--out", str(tmp_path)]) == 0
    bag = tmp_path / "simulated_bag"
    monkeypatch.setattr(forking, "_count_threads", lambda: 1)
    for core_count in 1, 2:
        monkeypatch.setattr(forking, "count_usable_cores", lambda count=core_count: count)
        options = ["--map", str(bag / "map.yaml"), "--seed", "1", "--out", str(tmp_path / str(core_count))]
        assert main(["localize", str(bag), *options]) == 0
    for name in "estimates.csv", "params.yaml", "picture.png":
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()
