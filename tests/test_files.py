import errno
import os
import subprocess
import sys

import pytest

from cellfield import InputError
from cellfield.files import check_writable, write_files

OLD, NEW = {"a.csv": b"old a", "b.csv": b"old b"}, {"a.csv": b"new a", "b.csv": b"new b"}


def contents(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


def test_a_full_disk_at_the_last_file_leaves_the_earlier_set(tmp_path, monkeypatch):
    write_files(tmp_path, OLD)
    synced = []

    def fill_up(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_up)
    with pytest.raises(InputError, match="No space left"):
        write_files(tmp_path, NEW)
    assert contents(tmp_path) == OLD


def test_a_killed_run_leaves_the_earlier_set_and_the_next_run_tidies_up(tmp_path):
    write_files(tmp_path, OLD)
    script = (
        "import os, pathlib, sys; from cellfield.files import write_files;"
        f"os.fsync = lambda _: os._exit(9); write_files(pathlib.Path(sys.argv[1]), {NEW})"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert OLD.items() < contents(tmp_path).items()
    write_files(tmp_path, NEW)
    assert contents(tmp_path) == NEW


def test_a_target_that_cannot_be_replaced_stops_the_whole_set(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"old a")
    (tmp_path / "b.csv").mkdir()
    with pytest.raises(InputError, match=r"b\.csv"):
        write_files(tmp_path, NEW)
    assert (tmp_path / "a.csv").read_bytes() == b"old a"


def test_an_input_is_not_overwritten_under_another_spelling(tmp_path):
    write_files(tmp_path, OLD)
    for spelling in (tmp_path / ".." / tmp_path.name / "b.csv", tmp_path):
        with pytest.raises(InputError, match="input"):
            write_files(tmp_path, NEW, [spelling])
    assert contents(tmp_path) == OLD


def test_checking_creates_nothing(tmp_path):
    check_writable(tmp_path / "new" / "deeper", NEW)
    assert not contents(tmp_path)


def test_a_content_of_none_removes_a_stale_file_with_the_set(tmp_path):
    write_files(tmp_path, OLD)
    write_files(tmp_path, {"a.csv": b"new a", "b.csv": None, "never.csv": None})
    assert contents(tmp_path) == {"a.csv": b"new a"}
