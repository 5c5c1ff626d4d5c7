import pytest

from mcl_py.errors import OutputError
from mcl_py.files import create_unique_directory, write_atomically


def test_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a", overwrite=True) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_file_that_is_created_concurrently_is_not_replaced(tmp_path):
    with pytest.raises(OutputError, match="already exists"), write_atomically(tmp_path / "a") as temporary:
        temporary.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


def test_unwritable_directory_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="cannot write in"), write_atomically(tmp_path / "file" / "a"):
        pass


def test_unique_directories_are_numbered(tmp_path):
    assert [create_unique_directory(tmp_path / "new" / "run").name for _ in range(3)] == ["run", "run-2", "run-3"]
