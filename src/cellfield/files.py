"""Writing a set of output files so that a failure leaves the earlier ones whole."""

import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cellfield.errors import InputError


def check_writable(folder: Path, names: Collection[str], inputs: Iterable[Path] = ()) -> None:
    """Refuse, with nothing changed on disk, if `names` cannot be written in `folder` or are `inputs`."""
    with _explained(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise InputError(f'Cannot write in "{folder}": "{existing}" is a file, not a folder.')
        tempfile.TemporaryFile(dir=existing).close()
        sources = [path for path in inputs if path.exists()]
        if folder.exists() and any(map(folder.samefile, sources)):
            raise InputError(f'The folder "{folder}" is an input. Choose another output folder.')
        for target in filter(Path.exists, (folder / name for name in names)):
            if any(map(target.samefile, sources)):
                raise InputError(f'The input "{target}" would be overwritten. Choose another output folder.')
            # Fails for a folder of that name, and on Windows for a file that is open in a spreadsheet.
            target.open("r+b").close()


def write_files(folder: Path, contents: Mapping[str, bytes | None], inputs: Iterable[Path] = ()) -> None:
    """Write files, given by name, in `folder`, once all are complete. A content of None removes one."""
    check_writable(folder, contents, inputs)
    with drafting(folder, contents) as drafts:
        for name, content in contents.items():
            if content is not None:
                (drafts / name).write_bytes(content)


@contextmanager
def drafting(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """A hidden folder in which to write `names`. They move into `folder` together, if all goes well."""
    prefix = f".{next(iter(names))}."
    drafts = folder / f"{prefix}{uuid.uuid4().hex}.partial"
    with _explained(folder):
        drafts.mkdir(parents=True)
        try:
            yield drafts
            written = [name for name in names if (drafts / name).exists()]
            for name in written:
                with (drafts / name).open("r+b") as file:
                    os.fsync(file.fileno())
            for name in names:
                if name in written:
                    (drafts / name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
        finally:
            # Also what a killed run left.
            for unfinished in folder.glob(f"{glob.escape(prefix)}*.partial"):
                shutil.rmtree(unfinished, ignore_errors=True)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = " Is it open in another program, or read-only?" if isinstance(error, PermissionError) else ""
        place = error.filename2 or error.filename or folder
        raise InputError(f'Cannot write "{place}": {error.strerror}.{hint}') from error
