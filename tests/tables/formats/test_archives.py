import gzip
import os
import tarfile
import zipfile
from contextlib import ExitStack

import pytest
from small_exports import BODY, CLEAN, HEADER, assert_clean

from cellfield import InputError
from cellfield.tables.formats import archives
from cellfield.tables.formats.opener import Opener


def test_many_files_folders_and_archives(read, write, tmp_path):
    lines = BODY.splitlines(keepends=True)
    paths = [
        write(HEADER + "".join(lines[:3]), "a [1].csv"),
        write("X;Cell;Time\n0;B;13.04.2026 01:00", "b.CSV"),
    ]
    assert_clean(read(paths, load="x"))
    assert_clean(read(tmp_path, load="x"))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in paths:
            archive.write(path, f"week/{path.name}")
        archive.writestr("readme.txt", "Exported on Monday.")
        archive.writestr("__MACOSX/._a.csv", b"\0\5")
    assert_clean(read(tmp_path / "all.zip", load="x"))
    with tarfile.open(tmp_path / "all.tgz", "w:gz") as archive:
        for path in paths:
            archive.add(path, path.name)
    assert_clean(read(tmp_path / "all.tgz", load="x"))


def test_archives_that_unpack_to_too_much_are_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "UNPACKED_BYTES_ALWAYS_ALLOWED", 1000)
    text = CLEAN + "\n" * 1_000_000
    with zipfile.ZipFile(tmp_path / "k.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("k.csv", text)
    for packed in (tmp_path / "k.zip", gzip.compress(text.encode())):
        with pytest.raises(InputError, match="200 times its size"):
            read(packed)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_members_can_be_opened_in_the_order_of_their_saving(write, tmp_path, kind):
    for name, saved_s in {"a.csv": 1.7e9 + 60, "b.csv": 1.7e9, "c.csv": 1.7e9 + 120}.items():
        os.utime(write(CLEAN, name), (saved_s, saved_s))
    (tmp_path / "packed").mkdir()
    path = tmp_path / "packed" / f"all.{kind}"
    with (zipfile.ZipFile if kind == "zip" else tarfile.open)(path, "w") as archive:
        for file in sorted(tmp_path.glob("*.csv")):
            (archive.write if kind == "zip" else archive.add)(file, file.name)
    with ExitStack() as scratch:
        tables = Opener(scratch, len, [], oldest_first=True).open(path)
    assert [table.place["file"] for table in tables] == ["b", "a", "c"]
