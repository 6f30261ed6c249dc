"""A simulated or measured table, with or without a column of cells, as samples for calibration."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from cellfield.calibration.sample_arrays import as_numeric_table, in_form_of
from cellfield.calibration.sample_ids import (
    NO_CELL,
    NO_TIME,
    clock_columns,
    dated_column,
    id_column,
    unnamed_cells,
    with_stand_in_ids,
)
from cellfield.calibration.samples import Columns, Samples, places_among, with_blank_cell
from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, option
from cellfield.core.frames import as_polars, column_labels, is_frame, with_columns
from cellfield.core.wording import counted, examples
from cellfield.parallel.slabs import Slabs
from cellfield.radio.simulator import SimulatedRun
from cellfield.tables import guesses
from cellfield.tables.checks.quantities import Quantity, nature_of
from cellfield.tables.checks.running_totals import running_total
from cellfield.tables.checks.unit_changes import UnitSearch
from cellfield.tables.headers import find, fold
from cellfield.tables.parsing.error_codes import code_note, codes_among
from cellfield.tables.rows import Rows
from cellfield.tables.rules import RuleText
from cellfield.tables.source import Source
from cellfield.tables.table import Table
from cellfield.tables.table_reader import TableReader, folded_names
from cellfield.tables.vocabulary import CELL_IDS, header_for, means

_NUMBER = r"^\s*[-+−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[%\p{L}/]*\s*$"
_MAX_BLANKS_PER_VALUE = 200


def read_samples(
    data: Any,
    role: str,
    kpis: Mapping[str, str] | Sequence[str] | None,
    options: Mapping[str, Any],
    notes: list[str],
) -> Samples:
    """Read an array, a frame, a simulation, or files.

    Args:
        kpis: names and the columns or expressions that give them; or names, of which those present are read;
            or None for all columns of numbers.
        options: fields of `Source`. With `bad`, the only KPI is that condition, as 0 or 1.
    """
    if isinstance(data, SimulatedRun):
        return _from_simulation(data, role, kpis, options, notes)
    is_file = isinstance(data, str | os.PathLike | pl.LazyFrame)
    if not is_file and (not is_frame(data) or _holds_only_kpis(data, kpis, options)):
        values, names = as_numeric_table(data, role)
        columns = Columns(values.shape[1], None if names is None else tuple(names), None)
        values = _without_codes(values, columns, notes)
        return Samples(values[:, None], columns, role, lambda new: in_form_of(data, new[:, 0], names))
    texts = [*(kpis.values() if isinstance(kpis, Mapping) else kpis or ())]
    texts += [options.get(name) for name in ("cell", "time", "where", "bad")]
    given = Source(**{**options, "cell": NO_CELL, "time": NO_TIME})
    reader = TableReader(given, (), folded_names(texts), notes)
    with ExitStack() as scratch:
        tables = reader.open(data, scratch, None if kpis else guesses.header_score)
        cell = id_column(options, "cell", CELL_IDS, tables[0]) or NO_CELL
        time = id_column(options, "time", ["time"], tables[0]) or dated_column(tables[0]) or NO_TIME
        if given.bad:
            rules = {"congested": RuleText(given.bad, "condition", "congested")}
        else:
            expressions = _expressions(kpis, tables, [*cell.split(","), *time.split(",")], role)
            rules = {name: RuleText(text, "number", "columns") for name, text in expressions.items()}
        reader = replace(reader, source=replace(given, cell=cell, time=time), rule_texts=[*rules.values()])
        tables = reader.as_long([with_stand_in_ids(table, reader.source) for table in tables])
        if cell == NO_CELL and (clock := clock_columns(tables[0], time)):
            rows = pl.concat(map(_all_rows, tables), how="diagonal_relaxed")
            if found := unnamed_cells(tables[0], rows, clock, role):
                notes.append(f'{role} has several rows for each time, so "{found}" is taken for its cells.')
                ids = {"cell": found, "time": clock[0] if time == NO_TIME else time}
                return read_samples(data, role, kpis, {**options, **ids}, notes)
        return _from_tables(data, reader, tables, list(rules), role)


def _without_codes(values: Floats, columns: Columns, notes: list[str]) -> Floats:
    """(rows, KPIs) values with NaN for error codes. A bare array may hold anything, and so also -1."""
    cleaned = np.array(values)
    for column, name in zip(cleaned.T, columns.kpi_labels, strict=True):
        for code in codes_among(column, () if columns.kpis else (-1, -2)):
            column[column == code] = np.nan
            notes.append(code_note(name, code))
    return cleaned


def _holds_only_kpis(frame: Any, kpis: Any, options: Mapping[str, Any]) -> bool:
    """Whether a frame is just the columns to calibrate, and can be taken as an array."""
    names = [str(label) for label in column_labels(frame)]
    is_renamed = isinstance(kpis, Mapping) and (list(kpis) != list(kpis.values()) or set(kpis) != set(names))
    if any(options.values()) or is_renamed or any(means(name, "not_a_kpi") for name in names):
        return False
    # A pandas index comes first in the schema, and matters only if it names cells.
    schema = as_polars(frame).collect_schema()
    own_dtypes = schema.dtypes()[len(schema) - len(names) :]
    return all(dtype.is_numeric() for dtype in own_dtypes) and not header_for(schema.names(), *CELL_IDS)


def _from_simulation(
    run: SimulatedRun, role: str, kpis: Any, options: Mapping[str, Any], notes: list[str]
) -> Samples:
    samples = read_samples(run.table(), role, kpis, options, notes)

    def restore(values: Floats) -> SimulatedRun:
        changed = dict(zip(samples.columns.kpis or (), values.transpose(2, 0, 1), strict=True))
        return replace(run, columns=run.columns | changed)

    return replace(samples, restore=restore)


def _expressions(
    kpis: Mapping[str, str] | Sequence[str] | None, tables: Sequence[Table], ids: Sequence[str], role: str
) -> dict[str, str]:
    """Each KPI's column or expression, for `kpis` as `read_samples` takes them."""
    if isinstance(kpis, Mapping):
        return dict(kpis)
    headers = list(dict.fromkeys(header for table in tables for header in table.headers))
    if kpis is not None:
        found = {kpi: header for kpi in kpis if (header := find(kpi, headers))}
        if not found:
            raise InputError(
                f"{role} has none of the columns {examples(kpis)}. Its own are {examples(headers, 8)}. Pair "
                f'them up with {option("columns")}, as in ul_load="UL load (%)"/100.'
            )
        return found
    table, left_out = tables[0], {fold(name) for name in ids}
    found = {
        column.name: column.name
        for column in table.sample
        if fold(column.name) not in left_out and not means(column.name, "not_a_kpi") and _has_numbers(column)
    }
    if not found:
        raise InputError(
            f"{role} has no column of numbers to calibrate: {table.name} has {examples(table.headers)}."
        )
    return found


def _has_numbers(column: pl.Series) -> bool:
    """Whether a column is numeric, or is text in which most values with a digit are numbers."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    with_digits = column.filter(column.str.contains(r"\d"))
    return 2 * with_digits.str.contains(_NUMBER).sum() > len(with_digits)


def _from_tables(
    data: Any, reader: TableReader, tables: Sequence[Table], names: list[str], role: str
) -> Samples:
    """The values of the reader's rules, which have these `names`, as (samples, cells, KPIs)."""
    source, codes = reader.source, reader.codes
    batches = [batch for table in tables for batch in _evaluated(reader.rows(table), reader.rule_texts)]
    if not sum(batch.height for batch in batches):
        raise InputError(f"{role} has no rows" + (f" that meet {option('where')}." if source.where else "."))
    rows = pl.concat(batches)
    rows = rows.with_columns(
        pl.Series(codes[name].texts()).gather(rows[name]).alias(name) for name in ("time", "cell")
    )
    is_stamp = pl.col("time").str.contains(r"\d")
    # Among rows with times, one without is a total or a footer.
    rows = rows.with_columns(
        cell=pl.when(is_stamp | (is_stamp.mean() < 0.5)).then("cell").otherwise(pl.lit(""))
    )
    is_long = source.cell != NO_CELL
    numbered = _sample_numbers(rows, is_long and source.time != NO_TIME, role, reader.notes)
    cells = tuple(numbered.filter(pl.col("cell") != "")["cell"].unique(maintain_order=True))
    row, cell = numbered["row"].to_numpy(), np.array(places_among(numbered["cell"], cells), dtype=int)
    if (row.max() + 1) * len(cells) > _MAX_BLANKS_PER_VALUE * len(row):
        raise InputError(
            f"In {role.lower()}, the cells hardly share any times. "
            f"Check {option('cell')} and {option('time')}."
        )
    # Rows without a cell go to a spare last place.
    values = np.full((row.max() + 1, len(cells) + 1, len(names)), np.nan)
    values[row, cell] = rows.drop("time", "cell").to_numpy()
    values[np.isinf(values)] = np.nan
    if is_long and source.time != NO_TIME and not source.bad:
        _check_history(values[:, :-1], names, cells, role)
    originals = [] if source.where or source.bad else [_all_rows(table) for table in tables]

    def restore(new: Floats) -> Any:
        by_row = with_blank_cell(new)[row, cell]
        changed = dict(zip((each.text for each in reader.rule_texts), by_row.T, strict=True))
        if is_frame(data) and not isinstance(data, pl.DataFrame | pl.LazyFrame):
            labels = list(map(str, column_labels(data)))
            return with_columns(data, {find(name, labels) or name: v for name, v in changed.items()})
        whole = pl.concat(originals, how="diagonal_relaxed")
        whole = whole.with_columns(_as_numbers(column) for column in whole if column.name != source.cell)
        return whole.with_columns(
            pl.Series(find(name, whole.columns), v, nan_to_null=True) for name, v in changed.items()
        )

    columns = Columns(len(names), tuple(names), cells if is_long else None)
    return Samples(values[:, :-1], columns, role, restore)


def _check_history(values: Floats, names: list[str], cells: Sequence[str], role: str) -> None:
    """Refuse (samples, cells, KPIs) values in which a KPI accumulates, or is in two units."""
    found = [
        Quantity(f'"{name}"', Slabs.of(values[:, :, n]), frozenset([name]), nature_of([name]))
        for n, name in enumerate(names)
    ]
    load = next((each for each in found if each.nature == "traffic"), None)
    samples = np.char.add("sample ", np.arange(1, len(values) + 1).astype(str))
    search = UnitSearch(found, load, cells, samples)
    for quantity in found:
        if message := running_total(quantity, cells, samples) or search.finding(quantity):
            raise InputError(f"{role}: {message}")


def _evaluated(rows: Rows, rule_texts: Sequence[RuleText]) -> Iterator[pl.DataFrame]:
    """Batches of the codes of the time and cell, then each rule's value in double precision."""
    values = {str(n): rows.rules[text].expression.cast(pl.Float64) for n, text in enumerate(rule_texts)}
    return (batch.select("time", "cell", **values) for batch in rows)


def _sample_numbers(rows: pl.DataFrame, is_timed: bool, role: str, notes: list[str]) -> pl.DataFrame:
    """Each row's `cell`, and as `row` the number of its sample.

    The cells at one time form a sample. Without times, the n-th rows of all cells do.
    """
    if not is_timed:
        return rows.select("cell", row=pl.int_range(pl.len()).over("cell"))
    keyed = rows.select("time", "cell", repeat=pl.lit(0))
    if rows.select(pl.struct("time", "cell").is_duplicated().any()).item():
        # A row that is an exact copy takes the place of its original.
        versions = pl.struct(rows.columns).is_first_distinct().cum_sum().over("time", "cell") - 1
        keyed = rows.with_columns(repeat=versions).with_columns(pl.col("repeat").min().over(rows.columns))
    again = keyed.filter(pl.col("repeat") > 0, pl.col("cell") != "")
    if again.height:
        notes.append(
            f"{role} has {counted(again.height, 'row')} with the cell and time of another but other values: "
            f'"{again["cell"][0]}" at {again["time"][0]}. They count as further samples, which is right for '
            "daylight saving."
        )
    times = keyed.select("time", "repeat").unique(maintain_order=True).with_row_index("row")
    keyed = keyed.select("time", "cell", "repeat")
    return keyed.join(times, on=["time", "repeat"], how="left", maintain_order="left")


def _all_rows(table: Table) -> pl.DataFrame:
    kept = [pl.col(header) for header in table.headers if header not in (NO_CELL, NO_TIME)]
    return pl.concat([table.sample.clear().select(kept), *table.batches(kept)])


def _as_numbers(column: pl.Series) -> pl.Series:
    """A column of text as numbers, unless that would lose a leading zero, or a digit beyond the sixth."""
    if column.dtype != pl.String:
        return column
    whole, real = column.cast(pl.Int64, strict=False), column.cast(pl.Float64, strict=False)
    if whole.cast(pl.String).equals(column):
        return whole
    is_exact = real.count() == column.count() and real.round_sig_figs(6).equals(real)
    return real if is_exact and not column.str.contains(r"^0\d").any() else column
