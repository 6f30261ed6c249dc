"""A database's table or query as a lazy table. Each reading asks only for the columns that it uses."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from polars.io.plugins import register_io_source

from cellfield.core.database_url import DatabaseUrl
from cellfield.core.errors import InputError, nearest_choice, option
from cellfield.core.wording import examples
from cellfield.tables.formats.connections import Connector
from cellfield.tables.headers import distinct, find, quoted
from cellfield.tables.parsing.time_columns import time_columns, time_text
from cellfield.tables.parsing.timestamps import parse_stamps
from cellfield.tables.table import Table

SQLITE_SIGNATURE = b"SQLite format 3\0"
# No clock is further than this from UTC.
_ANY_OFFSET = timedelta(hours=14)


class Selection(NamedTuple):
    """Which rows of a database to read. The fields are those of `Source`."""

    table: str | None = None
    query: str | None = None
    since: int | None = None
    time: str = ""
    day_first: bool | None = None


def is_database(item: Any) -> bool:
    """Whether an input is a server's URL or an SQLite file."""
    if isinstance(item, str | Path) and Path(item).is_file():
        with suppress(OSError), Path(item).open("rb") as file:
            return file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE
    return isinstance(item, DatabaseUrl)


def database_table(connector: Connector, selection: Selection) -> Table:
    """The selected rows. With `since`, some earlier ones may come too."""
    if selection.query:
        # On lines of its own, since it may end in a comment.
        name, relation = "the query", f"(\n{selection.query.strip().rstrip('; ')}\n) as selected"
    else:
        name, relation = _named_table(connector, selection.table)
    given = connector.columns(relation)
    columns = dict(zip(distinct(given), given.values(), strict=True))
    table = _lazy_table(connector, name, relation, columns)
    if selection.since is None or not table.sample.height:
        return table
    try:
        headers = time_columns(selection.time, table)
    except InputError:
        return table  # A wide table may have no such column. Otherwise the reader explains.
    condition = _recent(connector, relation, {h: columns[h] for h in headers}, table, selection)
    return _lazy_table(connector, name, f"{relation} where {condition}", columns)


def _named_table(connector: Connector, asked: str | None) -> tuple[str, str]:
    """A table's name for messages and in SQL. Only names from the database's own list reach a query."""
    relations: dict[str, str] = {}
    qualified: dict[str, str] = {}
    for schema, name in pl.concat(connector.batches(connector.list_tables)).iter_rows():
        qualified[f"{schema}.{name}"] = f"{quoted(schema)}.{quoted(name)}"
        relations.setdefault(name, qualified[f"{schema}.{name}"])
    if asked is None and len(qualified) != 1:
        held = f"the tables {examples(relations, 9)}" if relations else "no table"
        raise InputError(f"{connector.name} has {held}. Give {option('table')} or {option('query')}.")
    relations |= qualified
    asked = next(iter(relations)) if asked is None else asked
    if (name := asked if asked in relations else find(asked.replace('"."', "."), list(relations))) is None:
        raise InputError(
            f'{option("table")}: {connector.name} has no table "{asked}". {nearest_choice(asked, relations)}'
        )
    return f'table "{name}"', relations[name]


def _lazy_table(connector: Connector, name: str, relation: str, columns: dict[str, str]) -> Table:
    """`columns` has the SQL of each header."""

    def rows(
        headers: list[str] | None, condition: pl.Expr | None, n_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        headers = headers or list(columns)
        limit = "" if n_rows is None else f" limit {n_rows}"
        with closing(connector.batches(f"select {_listed(columns, headers)} from {relation}{limit}")) as read:
            for batch in read:
                batch.columns = headers
                yield batch if condition is None else batch.filter(condition)

    schema = pl.concat(rows(None, None, 0, None)).schema
    table = Table.of(name, register_io_source(rows, schema=schema))
    return replace(table, separator=connector.separator)


def _listed(columns: dict[str, str], headers: list[str]) -> str:
    return ", ".join(f"{columns[header]} as c{number}" for number, header in enumerate(headers))


def _recent(
    connector: Connector, relation: str, columns: dict[str, str], table: Table, selection: Selection
) -> str:
    """The SQL condition for the rows from `since` on. `columns` give the time, and start with the date."""
    assert selection.since is not None
    (header, column), *_ = columns.items()
    if table.sample[header].dtype in (pl.Date, pl.Datetime):
        start = datetime(1970, 1, 1) + timedelta(seconds=selection.since) - _ANY_OFFSET
        return f"{column} >= '{start.date()}'"
    # Text and numbers need not sort by time, so the few distinct ones are parsed here.
    query = f"select distinct {_listed(columns, list(columns))} from {relation}"
    stamps = pl.concat(connector.batches(query))
    stamps.columns = list(columns)
    stamps = stamps.drop_nulls()
    texts = stamps.select(time_text(list(columns), table)).to_series().to_list()
    is_recent = [_is_from(time, selection.since) for time in parse_stamps(texts, selection.day_first, [])[0]]
    values = stamps[header].filter(pl.Series(is_recent, dtype=pl.Boolean)).unique().cast(pl.String).sort()
    # SQLite's numbers come as text, and equal only numbers in a column without a type.
    is_sqlite = connector.separator is not None
    literals = ["'" + value.replace("'", "''") + "'" for value in values]
    literals += [value for value in values if is_sqlite and value.replace(".", "", 1).isdecimal()]
    return f"{column} in ({', '.join(literals) or 'null'})"


def _is_from(time: datetime | int | None, since: int) -> bool:
    """Whether a time may be at or after a tick. One that cannot be read is left for the reader to report."""
    if isinstance(time, datetime):
        return (time.replace(tzinfo=None) + _ANY_OFFSET - datetime(1970, 1, 1)).total_seconds() >= since
    return time is None or time >= since
