"""Opening files and frames as lazy tables.

To add a file format, write a module beside this one that gives `Table`s, and call it from
`Opener._open_file`, which knows a format by a file's first bytes. Add its extension to `folders.py` too.
"""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

import polars as pl

from cellfield.core.database_url import DatabaseUrl, as_input
from cellfield.core.errors import InputError
from cellfield.core.forks import check_not_forked
from cellfield.core.frames import as_polars, is_frame
from cellfield.tables.formats import archives, delimited, excel, markup, pm_schemas, pm_xml
from cellfield.tables.formats.connections import Postgres, Sqlite
from cellfield.tables.formats.context import PREVIEW_BYTES, PREVIEW_MEMBERS, NoTable, OpeningContext
from cellfield.tables.formats.database import SQLITE_SIGNATURE, database_table
from cellfield.tables.formats.folders import files_at, place_of
from cellfield.tables.table import Table, explained

MAX_ARCHIVE_DEPTH = 3


class Opener(OpeningContext):
    """Opens inputs as tables, which can be read for as long as `scratch` stays open."""

    def open(self, inputs: Any) -> list[Table]:
        """The tables in a path, a folder, a database or a frame, or in a list of those."""
        check_not_forked()
        tables: list[Table] = []
        wanted, extra = ((), ()) if self.is_preview else (self.wanted, self.extra)
        self._measurements = pm_xml.Measurements(wanted, extra)
        for item in as_tuple(inputs):
            if isinstance(item, str | os.PathLike):
                for path in files_at(Path(item)):
                    with explained(path.name):
                        self._limit = archives.UnpackingLimit(path)
                        found = self._open_file(path, path.name, depth=0)
                        tables += _saved_at(path.absolute(), path.stat().st_mtime, found)
            elif isinstance(item, DatabaseUrl):
                with explained(str(item)):
                    tables.append(database_table(Postgres(item), self.selection))
            elif is_frame(item):
                tables.append(Table.of("the table", as_polars(item)))
            else:
                raise InputError(f"Expected a path, or a Polars or pandas frame, not {type(item).__name__}.")
        tables += self._measurements.tables(self.notes, self.new_file)
        if not tables:
            raise InputError("There is no table to read. Give CSV, Excel, Parquet or PM XML files.")
        return [replace(table, new_file=self.new_file) for table in tables]

    def _open_file(self, path: Path, name: str, depth: int) -> list[Table]:
        """The tables in one file. Messages call it `name`, and it lies within `depth` archives."""
        if depth > MAX_ARCHIVE_DEPTH:
            raise InputError(f"{name} lies more than {MAX_ARCHIVE_DEPTH} archives deep. Unpack it first.")
        with path.open("rb") as file:
            head = file.read(delimited.HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return [Table.of(name, pl.scan_parquet(path, glob=False))]
        if head.startswith(SQLITE_SIGNATURE):
            return [database_table(Sqlite(path, name), self.selection)]
        if decompress := archives.decompressor(head, name):
            with decompress(path) as packed:
                return self._open_packed(packed, name, depth)
        if excel.is_workbook(path, head):
            return excel.workbook_tables(path, name, self, self._limit)
        if members := archives.members(path, name, head, self._limit, self.oldest_first):
            with closing(members):
                chosen = islice(members, PREVIEW_MEMBERS if self.is_preview else None)
                return self.best(
                    [table for member in chosen for table in self._open_member(*member, name, depth)]
                )
        root = markup.root_of(head)
        if root in pm_schemas.READERS:
            self._measurements.read(path, name, root)
            return []
        if root == "Workbook":
            return excel.xml_workbook_tables(path, name, self)
        path = delimited.as_utf8(path, name, head, self)
        if root and re.search(b"(?i)<tr[ >]", head.replace(b"\0", b"")):
            return [delimited.table_of_rows(markup.html_rows(path), name, self)]
        if root and re.search(rb"<\?xml|</\w|/>", head):
            raise NoTable(f"{name} holds XML or HTML, but neither a table nor 3GPP's or Nokia's counters.")
        if re.match(rb'\s*(\[\s*)?\{\s*"', head):
            raise NoTable(f"{name} holds JSON. Export it as CSV, Excel or Parquet.")
        return [delimited.split_single_column(delimited.separated_table(path, name, self), self)]

    def _open_member(
        self, packed: IO[bytes], member: str, saved_s: float, archive: str, depth: int
    ) -> list[Table]:
        name = f"{member} in {archive}"
        try:
            return _saved_at(PurePosixPath(member), saved_s, self._open_packed(packed, name, depth))
        except NoTable:
            self.notes.append(f"Left out {name}, which holds no table.")
            return []

    def _open_packed(self, packed: IO[bytes], name: str, depth: int) -> list[Table]:
        """The tables in a stream from an archive, which is first unpacked to a temporary file."""
        path = self.new_file()
        self._limit.unpack(packed, path, name, PREVIEW_BYTES if self.is_preview else None)
        with explained(name):
            tables = self._open_file(path, name, depth + 1)
        if not tables:
            path.unlink()  # PM XML is read at once, and comes in thousands of files.
        return tables


def _saved_at(path: PurePath, saved_s: float, tables: list[Table]) -> list[Table]:
    """The tables with their file's place and time, unless they have those of an archive's member."""
    return [
        replace(table, saved_s=saved_s, place={**table.place, **place_of(path)})
        if table.saved_s is None
        else table
        for table in tables
    ]


def as_tuple(inputs: Any) -> tuple[Any, ...]:
    """One input or several as a tuple, and None as an empty one. URLs are parsed."""
    if isinstance(inputs, list | tuple | Iterator):
        return tuple(map(as_input, inputs))
    return () if inputs is None else (as_input(inputs),)
