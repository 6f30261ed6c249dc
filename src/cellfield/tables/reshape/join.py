"""Exports that hold different columns for the same cells and times, such as the load and a KPI."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

import polars as pl

from cellfield.core.errors import InputError, nearest_choice
from cellfield.tables.formats.temporary_files import hash_buckets, spill_to_disk
from cellfield.tables.headers import find, fold, require_parts
from cellfield.tables.parsing.ids import Codes, as_text, cell_ids
from cellfield.tables.parsing.numbers import NumberReader
from cellfield.tables.parsing.time_columns import time_stamps
from cellfield.tables.parsing.timestamps import parse_stamps
from cellfield.tables.rows import Rows
from cellfield.tables.rules import RuleText
from cellfield.tables.source import Source
from cellfield.tables.table import SAMPLE_ROWS, Table

# Tidy headers never start with a space.
_IDS, _KEY = [" time", " cell"], " key"


def joined(
    tables: Sequence[Table],
    source: Source,
    rule_texts: Sequence[RuleText],
    notes: list[str],
    as_updates: bool = False,
) -> list[Table]:
    """One table with the columns of all; or the tables as they are, if each has all that the rules need.

    With `as_updates`, every repeated row is kept, since a later one may correct an earlier one.
    """
    columns = {fold(column.name): column for table in tables for column in table.sample}
    sample = pl.DataFrame([c.extend_constant(None, SAMPLE_ROWS - len(c)) for c in columns.values()])
    names = list(dict.fromkeys(table.name for table in tables))
    name = " with ".join(names) if len(names) < 3 else f"the join of {len(names):,} tables"
    union = Table(name, sample.columns, sample.lazy(), sample)
    rows = Rows(union, source, rule_texts, defaultdict(Codes), [])
    needs = rows.needs
    ids = [find(option, union.headers) or option for option in (source.time, source.cell)]
    used = [header for header in dict.fromkeys(need.header for need in needs) if header not in ids]
    tables = _with_blank_kpis(tables, used, rows.kpi_headers)
    kinds = defaultdict(list)
    for table in tables:
        kinds[tuple(header for header in used if find(header, table.headers))].append(table)
    if len(kinds) == 1:
        return list(tables)
    notes += [f"Left out {table.name}, which lacks the columns needed." for table in kinds.pop((), [])]
    is_number = {header: all(n.kind == "number" for n in needs if n.header == header) for header in used}
    if (site := find(source.site or "", union.headers)) and site not in ids:
        is_number[site] = False
    dtypes = {name: pl.Categorical(pl.Categories.random()) for name in [*_IDS, "text"]}
    read = partial(_read_batches, source, is_number, dtypes, notes)
    groups = [deque(batch for table in group for batch in read(table)) for group in kinds.values()]
    frame = spill_to_disk(
        _join_buckets(groups, kinds, used, rows.kpi_headers, as_updates), tables[0].new_file
    )
    notes.append(f"The columns of {name} were matched by cell and time.")
    return [replace(Table.of(name, frame.rename(dict(zip(_IDS, ids, strict=True)))), is_merged=True)]


def _with_blank_kpis(tables: Sequence[Table], used: list[str], kpi_headers: set[str]) -> list[Table]:
    """Tables that differ only in named KPIs get blanks for those they lack, so they need no join."""
    held = [{header for header in used if find(header, table.headers)} for table in tables]
    of_alike: dict[frozenset[str], set[str]] = defaultdict(set)
    for own in held:
        of_alike[frozenset(own - kpi_headers or own)] |= own
    return [
        table.with_constants(dict.fromkeys(sorted(lacking), pl.lit(None, pl.String)))
        if (lacking := of_alike[frozenset(own - kpi_headers or own)] - own)
        else table
        for table, own in zip(tables, held, strict=True)
    ]


def _join_buckets(
    groups: list[deque[pl.DataFrame]],
    kinds: dict[tuple[str, ...], list[Table]],
    used: list[str],
    kpi_headers: set[str],
    as_updates: bool,
) -> Iterator[pl.DataFrame]:
    """The joined rows, a bucket of times at once.

    Args:
        groups: the batches of each kind of table.
        kinds: the tables, by which of the `used` columns they have.
        kpi_headers: columns that any table may lack. A table that has only those adds no rows.
    """
    leading = [held for held in kinds if not kpi_headers.issuperset(held)] or list(kinds)
    lacking = [(held, header) for held in leading for header in used if header not in (*held, *kpi_headers)]
    for bucket in hash_buckets(groups, " time"):
        frames = {
            held: _with_join_keys(rows, kpi_headers, as_updates)
            for held, rows in zip(kinds, bucket, strict=True)
        }
        for held, header in list(lacking):
            others = pl.concat(frame.select(_KEY) for has, frame in frames.items() if header in has)
            if frames[held].join(others, on=_KEY, how="semi").height:
                lacking.remove((held, header))
        rows = reduce(lambda left, right: _outer_join(left, right, used), frames.values())
        if len(leading) < len(kinds):
            keys = pl.concat(frames[held].select(_KEY) for held in leading)
            rows = rows.join(keys, on=_KEY, how="semi", maintain_order="left")
        yield rows.drop(_KEY, " copy")
    # A table that has no cell and time in common with those that have a column cannot get it from them.
    if lacking:
        held, header = lacking[0]
        table = kinds[held][0]
        raise InputError(
            f"Cannot join the tables: {table.name}, which shares no cell and time with the other tables, "
            f'has no column "{header}". {nearest_choice(header, table.headers)}'
        )


def _read_batches(
    source: Source,
    is_number: dict[str, bool],
    dtypes: dict[str, pl.Categorical],
    notes: list[str],
    table: Table,
) -> Iterator[pl.DataFrame]:
    """A table's ids, and those of the values that it has, in a spelling that does not depend on the table."""
    own = {name: header for name in is_number if (header := find(name, table.headers))}
    numbers = {n: NumberReader(table, h, source.decimal, notes) for n, h in own.items() if is_number[n]}
    codes = {name: Codes() for name in _IDS}
    time = time_stamps(source.time, table)
    cell = cell_ids(require_parts(source.cell, table.headers, "cell", table.name), table)
    columns = [ids.cast(codes[name].dtype).alias(name) for name, ids in zip(_IDS, (time, cell), strict=True)]
    for name, header in own.items():
        values = pl.col(header) if name in numbers else as_text(header, table).cast(dtypes["text"])
        columns.append(values.alias(name))
    batches = deque(
        batch.with_columns(read(batch[n]).alias(n) for kind in (numbers, codes) for n, read in kind.items())
        for batch in table.batches(columns)
    )
    if not batches:
        raise table.no_rows()
    for reader in numbers.values():
        reader.finish()
    times = codes[" time"].texts()
    stamps, _ = parse_stamps(times, source.day_first, notes)
    texts = {
        " time": [text if stamp is None else str(stamp) for text, stamp in zip(times, stamps, strict=True)],
        " cell": [name.removesuffix(".0") for name in codes[" cell"].texts()],
    }
    shared = [pl.Series(name, texts[name], dtypes[name]) for name in _IDS]
    while batches:
        batch = batches.popleft()
        yield batch.with_columns(ids.gather(batch[ids.name]) for ids in shared)


def _with_join_keys(rows: pl.DataFrame, kpi_headers: set[str], as_updates: bool) -> pl.DataFrame:
    """The distinct rows, keyed by cell and time. Rows with one key are numbered, so the join keeps all."""
    time, cell = (pl.col(name).to_physical().cast(pl.Int64) for name in _IDS)
    rows = rows.with_columns((time * 2**32 + cell).alias(_KEY))
    if rows[_KEY].n_unique() == rows.height:
        return rows.with_columns(pl.lit(0, pl.Int32).alias(" copy"))
    copies = pl.int_range(pl.len(), dtype=pl.Int32).over(_KEY).alias(" copy")
    if as_updates:
        return rows.unique(keep="last", maintain_order=True).with_columns(copies)
    # Rows that differ only in named KPIs are one row, with the values that they agree on.
    others = [name for name in rows.columns if name not in kpi_headers]
    values = (pl.col(name).drop_nulls() for name in rows.columns if name in kpi_headers)
    rows = rows.with_columns(pl.when(each.n_unique() == 1).then(each.first()).over(others) for each in values)
    return rows.unique(maintain_order=True).with_columns(copies)


def _outer_join(left: pl.DataFrame, right: pl.DataFrame, used: list[str]) -> pl.DataFrame:
    keys = [_KEY, " copy"]
    shared = {name: f" second {name}" for name in right.columns if name in left.columns and name not in keys}
    both = left.join(right.rename(shared), on=keys, how="full", coalesce=True, maintain_order="left_right")
    for name, second in shared.items():
        if name in used and not (clash := both.filter(pl.col(name) != pl.col(second))).is_empty():
            raise InputError(
                f'"{name}" of cell "{clash[0, " cell"]}" at {clash[0, " time"]} differs between the tables: '
                f"{clash[0, name]} and {clash[0, second]}. Keep that column in only one of them."
            )
    return both.with_columns(pl.coalesce(*pair) for pair in shared.items()).drop(shared.values())
