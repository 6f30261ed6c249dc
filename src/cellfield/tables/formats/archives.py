"""Compressed files (gzip, bzip2, xz) and archives (zip, tar)."""

import bz2
import calendar
import gzip
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Generator, Iterable
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

from cellfield.core.errors import InputError
from cellfield.tables.formats.folders import deliveries, is_table_name

# A file may always unpack to the first, and to this many times its own size if that is more.
UNPACKED_BYTES_ALWAYS_ALLOWED = 256 << 20
MAX_UNPACKING_RATIO = 200
ZIP_SIGNATURE = b"PK\x03\x04"
_BYTES_AT_ONCE = 1 << 20
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# Each member's content, its path, and when it was saved.
_Members: TypeAlias = Generator[tuple[IO[bytes], str, float], None, None]


class UnpackingLimit:
    """How much more one input file may unpack to. It keeps a decompression bomb from filling the disk."""

    def __init__(self, path: Path) -> None:
        self._bytes_left = max(MAX_UNPACKING_RATIO * path.stat().st_size, UNPACKED_BYTES_ALWAYS_ALLOWED)

    def unpack(self, packed: IO[bytes], path: Path, name: str, text_bytes: int | None = None) -> None:
        """Copy a stream to `path`, and count it against the limit. Plain text ends near any `text_bytes`."""
        with path.open("wb") as copy:
            while data := packed.read(_BYTES_AT_ONCE):
                if not copy.tell() and (b"\0" in data or b"</" in data):
                    text_bytes = None
                is_last = text_bytes is not None and copy.tell() >= text_bytes
                self._check(len(data), name)
                self._bytes_left -= copy.write(data.rpartition(b"\n")[0] if is_last else data)
                if is_last:
                    return

    def check_zip(self, archive: zipfile.ZipFile, name: str) -> None:
        """Refuse a zip file whose members declare more than the limit."""
        self._check(sum(member.file_size for member in archive.infolist()), name)

    def _check(self, n_bytes: int, name: str) -> None:
        if n_bytes > self._bytes_left:
            raise InputError(
                f"{name} unpacks to more than {MAX_UNPACKING_RATIO} times its size, which exports do not. "
                "If it is sound, unpack it first, or save it as CSV."
            )


def decompressor(head: bytes, name: str) -> Callable[[Path], Any] | None:
    """The function that opens a file that starts with `head`, or None if it is not compressed."""
    if head.startswith((b"Rar!\x1a", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd")):
        raise InputError(f"{name} is packed with RAR, 7-Zip or Zstandard. Unpack it, or use zip or gzip.")
    return next((opens for signature, opens in _DECOMPRESSORS.items() if re.match(signature, head)), None)


def members(path: Path, name: str, head: bytes, limit: UnpackingLimit, oldest_first: bool) -> _Members | None:
    """The members that are named as tables, or None if the file is no archive."""
    if head.startswith(ZIP_SIGNATURE):
        return _zip_members(path, name, limit, oldest_first)
    return _tar_members(path, oldest_first) if head[257:262] == b"ustar" else None


def _zip_members(path: Path, name: str, limit: UnpackingLimit, oldest_first: bool) -> _Members:
    with zipfile.ZipFile(path) as archive:
        limit.check_zip(archive, name)
        listed: Iterable[zipfile.ZipInfo] = archive.infolist()
        if oldest_first:
            listed = chain(*deliveries(listed, lambda each: each.filename, _saved_s))
        for member in listed:
            if member.file_size and is_table_name(member.filename):
                if member.flag_bits & 1:
                    raise InputError(f"{name} is protected by a password. Unpack it first.")
                with archive.open(member) as packed:
                    yield packed, member.filename, _saved_s(member)


def _saved_s(member: zipfile.ZipInfo) -> float:
    year, month, *rest = member.date_time
    return calendar.timegm((year, min(max(month, 1), 12), *rest))  # Some programs write zeros.


def _tar_members(path: Path, oldest_first: bool) -> _Members:
    with tarfile.open(path) as archive:
        listed: Iterable[tarfile.TarInfo] = archive
        if oldest_first:
            listed = chain(*deliveries(listed, lambda each: each.name, lambda each: each.mtime))
        for member in listed:
            if member.size and is_table_name(member.name) and (packed := archive.extractfile(member)):
                yield packed, member.name, member.mtime
