"""Exports that hold different columns for the same cells and times, such as the load and a KPI."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from cellfield.errors import InputError
from cellfield.tables.headers import find, fold, require, require_parts
from cellfield.tables.numbers import NumberReader, check_scales
from cellfield.tables.rows import Codes, Rows, as_text, time_columns, time_text, trimmed
from cellfield.tables.source import Source
from cellfield.tables.stamps import parse_stamps
from cellfield.tables.table import SAMPLE_ROWS, Table


def joined(tables: Sequence[Table], source: Source, notes: list[str]) -> list[Table]:
    """One table with the columns of all; or the tables as they are, if each has all that the rules need."""
    columns = {fold(column.name): column for table in tables for column in table.sample}
    sample = pl.DataFrame([c.extend_constant(None, SAMPLE_ROWS - len(c)) for c in columns.values()])
    names = list(dict.fromkeys(table.name for table in tables))
    name = " with ".join(names) if len(names) < 3 else f"the join of {len(names):,} tables"
    union = Table(name, sample.columns, sample.lazy(), sample)
    needs = Rows(union, source, defaultdict(Codes), []).needs
    time, cell = time_columns(source.time, union), require_parts(source.cell, union.headers, "--cell", name)
    used = [header for header in dict.fromkeys(need.header for need in needs) if header not in time + cell]
    kinds = defaultdict(list)
    for table in tables:
        kinds[tuple(header for header in used if find(header, table.headers))].append(table)
    if len(kinds) == 1:
        return list(tables)
    texts = {need.header for need in needs if need.kind != "number"}
    if (site := find(source.site or "", union.headers)) and site not in used + cell:
        texts.add(site)
    values = {
        header: header not in texts for header in dict.fromkeys([*used, *texts]) if header not in time + cell
    }
    readers: list[NumberReader] = []
    parts = []
    keys = [" time", " cell", " copy"]
    for held, group in kinds.items():
        if not held:
            notes += [f"Left out {table.name}, which lacks the columns needed." for table in group]
            continue
        rows = pl.concat(
            [_read(t, source, cell, values, readers, notes) for t in group], how="diagonal_relaxed"
        )
        rows = _with_keys(rows, cell, source, notes).unique(maintain_order=True)
        # Rows that repeat a cell and time stay apart, to be judged as any repeats are.
        parts.append(rows.with_columns(pl.int_range(pl.len()).over(keys[:2]).alias(" copy")))
    check_scales(readers)
    groups = pl.concat(parts, how="diagonal_relaxed").group_by(keys, maintain_order=True)
    frame = groups.agg(
        pl.col(*cell, *values).drop_nulls().first(),
        pl.col(used).drop_nulls().n_unique().name.prefix(" count "),
    )
    for header in used:
        if not (clash := frame.filter(pl.col(f" count {header}") > 1)).is_empty():
            raise InputError(
                f'"{header}" of cell "{clash[0, " cell"]}" at {clash[0, " time"]} differs between the tables '
                f"in {name}. Keep that column in only one of them."
            )
    _check_overlap(parts, [(held, group[0]) for held, group in kinds.items() if held], used)
    notes.append(f"The columns of {name} were matched by cell and time.")
    made = {source.time.strip('"'): pl.col(" time")} | {header: pl.col(header) for header in (*cell, *values)}
    return [Table.of(name, frame.lazy().select(**made))]


def _read(
    table: Table,
    source: Source,
    cell: list[str],
    is_number: dict[str, bool],
    readers: list[NumberReader],
    notes: list[str],
) -> pl.DataFrame:
    """A table's ids, and those of the values that it has. Each table has its own way to spell numbers."""
    own_cell = require_parts(source.cell, table.headers, "--cell", table.name)
    own = {name: header for name in is_number if (header := find(name, table.headers))}
    numbers = {n: NumberReader(table, h, source.decimal, notes) for n, h in own.items() if is_number[n]}
    columns = [
        time_text(time_columns(source.time, table), table).alias(" time"),
        *(trimmed(as_text(header, table)).alias(name) for name, header in zip(cell, own_cell, strict=True)),
        *((pl.col(h) if n in numbers else as_text(h, table)).alias(n) for n, h in own.items()),
    ]
    batches = [b.with_columns(read(b[n]) for n, read in numbers.items()) for b in table.batches(columns)]
    if not batches:
        raise InputError(f"There are no rows below the header of {table.name}.")
    for reader in numbers.values():
        reader.finish()
    readers += numbers.values()
    return pl.concat(batches)


def _with_keys(rows: pl.DataFrame, cell: list[str], source: Source, notes: list[str]) -> pl.DataFrame:
    """The rows with their time and cell spelt in a way that does not depend on the export."""
    texts = rows[" time"].drop_nulls().unique().sort().to_list()
    stamps = parse_stamps(texts, source.day_first, notes).values
    spelt = [text if stamp is None else str(stamp) for text, stamp in zip(texts, stamps, strict=True)]
    ids = pl.concat_str(pl.col(cell).str.strip_suffix(".0"), separator="-")
    return rows.with_columns(pl.col(" time").replace(texts, spelt), ids.alias(" cell"))


def _check_overlap(
    parts: list[pl.DataFrame], kinds: list[tuple[tuple[str, ...], Table]], used: list[str]
) -> None:
    """A table that shares no row with those that have a column is not their partner: it lacks the column."""
    keys = [part.select(" time", " cell").drop_nulls() for part in parts]
    for rows, (held, table) in zip(keys, kinds, strict=True):
        for header in (header for header in used if header not in held):
            others = pl.concat(k for k, (has, _) in zip(keys, kinds, strict=True) if header in has)
            if rows.join(others, on=rows.columns, how="semi").is_empty():
                place = f"{table.name}, which shares no cell and time with the other tables,"
                require(header, table.headers, "Cannot join the tables", place)
