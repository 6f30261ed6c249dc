"""Read-only connections to SQLite and PostgreSQL, which give a query's rows in batches."""

import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from cellfield.core.database_url import DatabaseUrl
from cellfield.core.errors import InputError
from cellfield.tables.headers import quoted

_SQLITE_VALUES_AT_ONCE = 1 << 19
_POSTGRES_BYTES_AT_ONCE = 8 << 20
# A server that stops answering is given up after about a minute, so that a scheduled run ends.
_TIMEOUTS = {"connect_timeout": 20, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
# A float spells whole numbers of up to this many digits as they are.
_EXACT_DIGITS = 12
_NUMBERS_EXAMINED = 1000


class DatabaseFailure(InputError):
    """A query failed. That may pass, so it must not be put down to a column, which would be left out."""


class Connector(ABC):
    """One kind of database. Each query has a connection of its own, which ends with it.

    Attributes:
        name: for messages.
        list_tables: a query for the schema and the name of each table or view, with unqualified ones first.
        separator: as in `Table`, if numbers come as text.
    """

    name: str
    list_tables: str
    separator: str | None = None

    @abstractmethod
    def batches(self, query: str) -> Generator[pl.DataFrame]:
        """At least one batch of a query's rows."""

    @abstractmethod
    def columns(self, relation: str) -> dict[str, str]:
        """For each column of a table or subquery, the SQL that gives it in a type that Polars has."""


class Sqlite(Connector):
    """Any SQLite column may hold numbers and text side by side, so all come as text, as from CSV."""

    list_tables = (
        "select 'main', name from sqlite_master where type in ('table', 'view') and name not glob 'sqlite_*'"
    )
    separator = ","

    def __init__(self, path: Path, name: str) -> None:
        self._uri, self.name = f"{path.absolute().as_uri()}?mode=ro", name

    def batches(self, query: str) -> Generator[pl.DataFrame]:
        with self._cursor(query) as cursor:
            schema = {column[0]: pl.String for column in cursor.description}
            yield pl.DataFrame(schema=schema)
            while rows := cursor.fetchmany(max(1, _SQLITE_VALUES_AT_ONCE // len(schema))):
                yield pl.DataFrame(
                    [list(map(_as_text, own)) for own in zip(*rows, strict=True)], schema, orient="col"
                )

    def columns(self, relation: str) -> dict[str, str]:
        with self._cursor(f"select * from {relation} limit 0") as cursor:
            return {column[0]: quoted(column[0]) for column in cursor.description}

    @contextmanager
    def _cursor(self, query: str) -> Iterator[sqlite3.Cursor]:
        try:
            # Polars may ask for each batch from another thread.
            with closing(sqlite3.connect(self._uri, timeout=60, uri=True, check_same_thread=False)) as own:
                yield own.execute(query)
        except (sqlite3.Error, ValueError) as error:
            raise DatabaseFailure(f"Cannot read {self.name}: {error}.") from None


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value or None
    return repr(value).removesuffix(".0") if isinstance(value, int | float) else None


class Postgres(Connector):
    """Through Arrow's connector, ADBC, which streams binary columns."""

    list_tables = (
        "select nspname::text, relname::text from pg_class join pg_namespace n on n.oid = relnamespace "
        "where relkind in ('r', 'v', 'm', 'p', 'f') and not relispartition and nspname !~ '^pg_' "
        "and nspname <> 'information_schema' order by pg_table_is_visible(pg_class.oid) desc, 1, 2"
    )

    def __init__(self, url: DatabaseUrl) -> None:
        self._url, self.name = url, str(url)

    def batches(self, query: str) -> Generator[pl.DataFrame]:
        with self._reader(query) as reader:
            yield pl.DataFrame(reader.schema.empty_table())
            yield from map(pl.DataFrame, reader)

    def columns(self, relation: str) -> dict[str, str]:
        with self._reader(f"select * from {relation} limit 0") as reader:
            fields = list(reader.schema)
        found = {each.name: quoted(each.name) + ("" if _is_plain(each) else "::text") for each in fields}
        # NUMERIC has no Arrow type. It is a float here, unless it holds long ids.
        if exact := [each.name for each in fields if _type_name(each) == "numeric"]:
            listed = ", ".join(f"{found[name]} as {quoted(name)}" for name in exact)
            query = f"select {listed} from {relation} limit {_NUMBERS_EXAMINED}"
            for column in pl.concat(self.batches(query)):
                if not column.str.contains(rf"^\d{{{_EXACT_DIGITS + 1},}}$").any():
                    found[column.name] = f"{quoted(column.name)}::float8"
        return found

    @contextmanager
    def _reader(self, query: str) -> Iterator[pa.RecordBatchReader]:
        try:
            from adbc_driver_postgresql import StatementOptions, dbapi
        except ImportError:
            raise InputError(
                'Reading PostgreSQL needs its connector. Install it with pip install ".[postgresql]".'
            ) from None
        url, has_begun = self._url.for_connector(application_name="cellfield", **_TIMEOUTS), False
        try:
            with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
                cursor.execute("set default_transaction_read_only = on")
                cursor.execute("set synchronize_seqscans = off")  # Or the first rows would differ each time.
                size = {StatementOptions.BATCH_SIZE_HINT_BYTES.value: _POSTGRES_BYTES_AT_ONCE}
                cursor.adbc_statement.set_options(**size)
                cursor.execute(query)
                has_begun = True
                yield cursor.fetch_record_batch()
        except (dbapi.Error, pa.ArrowException, OSError) as error:
            message = " ".join(str(error).partition("Query was:")[0].split())
            cause = re.sub(r"^.*(\[libpq\]|ERROR:) | LINE \d+:.*", "", message)
            when = " to its end" if has_begun else ""
            raise DatabaseFailure(f"Cannot read {self.name}{when}: {cause.rstrip('.')}.") from None


def _type_name(column: pa.Field) -> str:
    """PostgreSQL's name for a type that Arrow lacks."""
    named = (column.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()
    return str(getattr(column.type, "type_name", named))


def _is_plain(column: pa.Field) -> bool:
    kinds = ("integer", "floating", "boolean", "string", "timestamp", "date", "time")
    has_type = any(getattr(pa.types, f"is_{kind}")(column.type) for kind in kinds)
    return has_type and _type_name(column) != "numeric"
