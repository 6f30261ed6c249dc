"""Tables with a column for each cell, time or hour, or a row for each KPI, as long ones."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice
from typing import TypeAlias

import numpy as np
import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.core.wording import counted
from cellfield.tables.formats import temporary_files
from cellfield.tables.formats.header_rows import NUMBER
from cellfield.tables.headers import find, fold, has_columns, require_parts
from cellfield.tables.parsing.time_columns import time_columns, time_text
from cellfield.tables.parsing.timestamps import JOINER, NO_DAY, has_date
from cellfield.tables.source import Source
from cellfield.tables.table import Table, explained
from cellfield.tables.vocabulary import means

_HOUR = rf"(?i)(?:{NO_DAY})?(?:h|hour ?)?((?:[01]?\d|2[0-4])(?::\d\d.*)?)h?"
_FEWEST_HOURS = 6
# Tidy headers never start with a space.
_ACROSS, _VALUE, _KPI = " across", " value", " kpi"
# Some rows' ids, and their values row by row, so that an hour which comes twice keeps its order.
_Batches: TypeAlias = Iterator[tuple[pl.DataFrame, pl.Series]]


def looks_wide(table: Table) -> bool:
    """Whether the first column seldom repeats, and the later ones hold numbers."""
    sample = table.sample[:, :50].select(~pl.selectors.nested()).cast(pl.String)
    has_words = any(column.str.contains(r"\pL.*\d|\d[-/:].*\d").any() for column in sample[:, 2:])
    return sample.width > 2 and not has_words and sample[:, 0].n_unique() > 0.9 * sample.height


def date_headers(table: Table) -> list[str]:
    """The headers that are times, as in a table with a column for each."""
    return [header for header in table.headers if _header_time(header, table)]


def _header_time(header: str, table: Table) -> str:
    """A header's date and any hour below it, as `parse_stamps` takes them; or nothing."""
    texts = table.levels.get(header, [header])
    return JOINER.join(dropwhile(lambda text: not (re.search(r"\d[-/:. ]", text) and has_date(text)), texts))


def hour_headers(table: Table) -> dict[str, str]:
    """The headers that are times of day, with those times, if there are enough to be no counters' names."""
    hours = {header: match[1] for header in table.headers if (match := re.fullmatch(_HOUR, header))}
    return hours if len(hours) >= _FEWEST_HOURS else {}


def has_only_values(table: Table) -> bool:
    """Whether all columns hold measurements: none is named as a time, has words or dates, or only rises."""
    if table.sample.height < 2 or any(means(header, "possible_time") for header in table.headers):
        return False
    texts = table.sample[:, :50].select(pl.selectors.numeric() | pl.selectors.string()).cast(pl.String)
    if texts.width < min(50, len(table.headers)) or date_headers(table):
        return False
    numbers = texts.select(pl.all().str.replace(",", ".").cast(pl.Float64, strict=False))
    first = numbers[:, 0].drop_nulls()
    is_counter = first.is_sorted() and first.n_unique() > 1 and not (first % 1 != 0).any()
    has_words = any(
        2 * own.count() < text.str.contains(r"\d").sum() for own, text in zip(numbers, texts, strict=True)
    )
    return bool(len(first)) and not is_counter and not has_words


def require_times(tables: Sequence[Table], source: Source) -> None:
    """Refuse later exports whose rows are only counted, since each would start at the same step."""
    for table in tables:
        if _lacks_time(table, source):
            raise InputError(
                f"{table.name} has no times, so nothing shows which rows are new. Add a column "
                f'"{source.time}" that goes on counting the steps of the history, which started at 0.'
            )


def _lacks_time(table: Table, source: Source) -> bool:
    named = [source.time, *source.time.split(","), *source.cell.split(",")]
    return not any(find(name, table.headers) for name in named) and has_only_values(table)


def _with_steps(table: Table, time: str, notes: list[str]) -> Table:
    """The table with a first column that counts its rows."""
    headers = [table.levels.get(header, (header,))[-1] for header in table.headers]
    if all(map(NUMBER.fullmatch, headers)) and any(re.match(r"-?\d{1,3}[.,]\d", text) for text in headers):
        raise InputError(f"{table.name} starts with values. Add a first row that names each column's cell.")
    notes.append(f"{table.name} has no times, so its rows were read as consecutive steps from 0.")
    rows = temporary_files.spill_to_disk(
        table.batches([pl.selectors.by_name(table.headers).as_expr()]), table.new_file
    )
    # A blank row among the others may be a step without values. Those at the end are none.
    has_values = pl.any_horizontal(pl.exclude(time).cast(pl.String).str.contains(r"\d"))
    rows = rows.with_row_index(time)
    n_steps = rows.filter(has_values).select(pl.col(time).max() + 1).collect().item()
    return replace(table.derived(rows.head(n_steps)), levels=table.levels)


def unpivoted(
    tables: Sequence[Table], source: Source, wanted: Collection[str], notes: list[str]
) -> list[Table]:
    """A long table for each KPI of each wide one."""
    tables = [_with_steps(each, source.time, notes) if _lacks_time(each, source) else each for each in tables]
    if all(held := [_kpis_in_header(table, source.wide) for table in tables]):
        pairs = ((table, kpi) for table, kpis in zip(tables, held, strict=True) for kpi in kpis)
        return [_unpivot_one_kpi(_columns_of_kpi(table, kpi), kpi, source) for table, kpi in pairs]
    found = []
    for table, kpi in zip(tables, _kpi_names(tables, source.wide), strict=True):
        column = find(kpi, [header for header in table.headers if header not in table.levels])
        if column:
            found += _unpivot_each_kpi(table, column, source, wanted)
        else:
            found.append(_unpivot_one_kpi(table, kpi, source))
    return found


def _kpis_in_header(table: Table, kpis: Sequence[str]) -> list[str]:
    """Those of `kpis` that the header names. None if its last row is distinct: then the rest is a title."""
    levels = table.levels.values()
    if len({texts[-1] for texts in levels}) == len(levels):
        return []
    held = {fold(text) for texts in levels for text in texts}
    return [kpi for kpi in kpis if fold(kpi) in held]


def _kpi_names(tables: Sequence[Table], names: Sequence[str]) -> list[str]:
    """Each table's KPI among `names`: the only one, the one in the table's own name, or else by order."""
    if len(names) == 1:
        return [names[0]] * len(tables)
    inside = [max((n for n in names if fold(n) in fold(t.name)), key=len, default="") for t in tables]
    if set(inside) == set(names):
        return inside
    if len(names) != len(tables):
        raise InputError(
            f"{option('wide')} names {len(names)} KPIs for {counted(len(tables), 'table')}. Give one for "
            "each table in their order, or put the KPI in the name of each file or sheet."
        )
    return list(names)


def _columns_of_kpi(table: Table, kpi: str) -> Table:
    """The table with only its ids and one KPI's columns, and with that KPI taken out of their `levels`."""
    if any(set(map(fold, table.levels.get(header, [header]))) == {fold(kpi)} for header in table.headers):
        raise InputError(f'{option("wide")}: a column of "{kpi}" in {table.name} names no cell or time.')
    levels = {
        header: rest
        for header, texts in table.levels.items()
        if len(rest := tuple(text for text in texts if fold(text) != fold(kpi))) < len(texts)
    }
    headers = [header for header in table.headers if header in levels or header not in table.levels]
    return replace(table, headers=headers, levels=levels)


def _unpivot_one_kpi(table: Table, kpi: str, source: Source) -> Table:
    frame = _unpivot(table, None, source)
    if find(kpi, frame.drop(_VALUE).collect_schema().names()):
        raise InputError(
            f'{option("wide")}: "{kpi}" is already an id in {table.name}. Give the values another name.'
        )
    return table.derived(frame.rename({_VALUE: kpi}))


def _unpivot_each_kpi(table: Table, column: str, source: Source, wanted: Collection[str]) -> list[Table]:
    """A table for each KPI in use. The others are blank columns, so that messages can offer their names."""
    frame = _unpivot(table, column, source)
    names = frame.select(pl.col(_KPI).drop_nulls().unique(maintain_order=True)).collect(engine="streaming")
    kpis = [name for name in names.to_series() if not find(name, frame.collect_schema().names())]
    used = [name for name in kpis if fold(name) in wanted] or kpis[:1]
    if not used:
        raise InputError(f'{option("wide")}: the column "{column}" of {table.name} names no KPI.')
    blanks = [pl.lit(None, pl.String).alias(name) for name in kpis if name not in used]
    frames = (frame.filter(pl.col(_KPI) == name).drop(_KPI).rename({_VALUE: name}) for name in used)
    return [table.derived(each.with_columns(blanks)) for each in frames]


def _unpivot(table: Table, kpi_column: str | None, source: Source) -> pl.LazyFrame:
    """A row for each value, with its ids, the `_VALUE` and, given a `kpi_column`, the `_KPI`."""
    if table.sample.is_empty():
        raise table.no_rows()
    others = [header for header in table.headers if header != kpi_column]
    kpi = [pl.col(kpi_column).cast(pl.String).str.strip_chars().alias(_KPI)] if kpi_column else []
    across = pl.col(_ACROSS)
    if dates := date_headers(table):
        require_parts(source.cell, others, "cell", table.name)
        spread = {header: _header_time(header, table) for header in dates}
        kept, ids = [header for header in others if header not in spread], across.alias(source.time)
    elif not has_columns(source.cell, others):
        kept, ids = time_columns(source.time, table), across.alias(source.cell)
        cells = [header for header in others if header not in kept and not means(header, "not_a_cell")]
        spread = _cell_of_each_column(cells, table)
    elif spread := hour_headers(table):
        day = require_parts(source.time, others, "time", table.name)
        kept = [header for header in others if header not in spread]
        ids = pl.concat_str(time_text(day, table), across, separator=JOINER).alias(day[0])
    elif kpi and (value := next((h for h in others if means(h, "kpi_value")), None)):
        columns = [*(pl.col(h) for h in others if h != value), *kpi, pl.col(value).alias(_VALUE)]
        return temporary_files.spill_to_disk(table.batches(columns), table.new_file)
    if not spread or (dates and find(source.time, kept)):
        raise InputError(
            f"{option('wide')}: {table.name} does not have a column for each cell or for each time."
        )
    return _stack_columns(table, [*map(pl.col, kept), *kpi], spread).with_columns(ids).drop(_ACROSS)


def _cell_of_each_column(headers: list[str], table: Table) -> dict[str, str]:
    """Each column's cell: its header's last row, or all its rows where that is not enough."""
    levels = [table.levels.get(header, (header,)) for header in headers]
    is_enough = len({texts[-1] for texts in levels}) == len(levels)
    return {h: texts[-1] if is_enough else "-".join(texts) for h, texts in zip(headers, levels, strict=True)}


def _stack_columns(table: Table, kept: list[pl.Expr], spread: dict[str, str]) -> pl.LazyFrame:
    """The `spread` columns one under another, as `_VALUE`, with their labels in `_ACROSS`."""
    labels = pl.Series(_ACROSS, list(spread.values()))
    with_numbers: set[str] = set()

    def batches() -> Iterator[pl.DataFrame]:
        read = _values_from_lines if table.lines else _values_from_batches
        for ids, values in read(table, kept, list(spread)):
            place = pl.int_range(len(values), dtype=pl.UInt32, eager=True)
            batch = ids[place // len(spread)].with_columns(labels[place % len(spread)], values.alias(_VALUE))
            if values.dtype != pl.String:
                with_numbers.update(labels)
            elif len(with_numbers) < len(spread):
                with_numbers.update(batch.filter(values.str.contains(r"\d"))[_ACROSS].unique())
            yield batch

    frame = temporary_files.spill_to_disk(batches(), table.new_file)
    # A column without a single number holds remarks.
    remarks = set(labels) - with_numbers
    return frame.filter(~pl.col(_ACROSS).is_in(list(remarks))) if remarks else frame


def _values_from_lines(table: Table, kept: list[pl.Expr], spread: list[str]) -> _Batches:
    assert table.lines is not None
    places = {header: place for place, header in enumerate(table.sample.columns)}
    width, chosen = len(places), np.array([places[header] for header in spread])
    ids = {name for column in kept for name in column.meta.root_names()}
    lines = table.lines()
    with explained(table.name):
        while rows := list(islice(lines, max(1, temporary_files.VALUES_AT_ONCE // width))):
            if long := next((row for row in rows if "".join(row[width:]).strip()), None):
                raise table.overflow(long)
            padded = (row[:width] + [""] * (width - len(row)) for row in rows)
            fields = pl.Series(list(chain.from_iterable(padded)), dtype=pl.String).replace("", None)
            own = pl.DataFrame({name: fields.gather_every(width, places[name]) for name in ids})
            yield own.select(kept), fields[(width * np.arange(len(rows))[:, None] + chosen).ravel()]


def _values_from_batches(table: Table, kept: list[pl.Expr], spread: list[str]) -> _Batches:
    # One sheet may keep a column with a marker as text, and the next column as numbers.
    dtypes = set(table.sample[spread].dtypes)
    is_text = not all(dtype.is_numeric() for dtype in dtypes)
    common = pl.String if is_text else pl.Float32 if dtypes == {pl.Float32} else pl.Float64
    values = pl.selectors.by_name(spread).as_expr().cast(common)
    for batch in table.batches([*kept, values], n_rows=max(1, temporary_files.VALUES_AT_ONCE // len(spread))):
        stack = batch[:, len(kept) :].unpivot(value_name=_VALUE)[_VALUE].rechunk()
        yield batch[:, : len(kept)], stack[np.arange(len(stack)).reshape(len(spread), -1).T.ravel()]
