"""What detail.js draws for a chosen cell: a chart for each KPI, from series that are rounded and packed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats
from cellfield.core.kpi_roles import ROLES, kpi_title, watched
from cellfield.diagnosis.actions import NEXT_STEPS
from cellfield.parallel.threads import map_threads
from cellfield.report.figures import charts
from cellfield.report.pages.rendering import Column, amount_format, packed
from cellfield.tables.source import Source
from cellfield.workflows.cell_series import CellSeries
from cellfield.workflows.clock import Clock

MAX_PAGE_BYTES = 14_000_000
# Cells that are neither listed nor in an incident are added only until all series take so much.
_OTHER_BYTES = 4_000_000
# A series keeps the decimals that give it at most so many levels. A band needs fewer, across its width.
_VALUE_LEVELS, _BAND_LEVELS, _MOST_LEVELS = 2000, 40, 60_000
_CELLS_AT_ONCE = 128


def kpi_columns(cells: pl.DataFrame, source: Source) -> list[Column]:
    """A table's column for each of the KPIs that `cells` has."""
    columns: list[Column] = []
    for name in watched(source.kpi):
        # A KPI with the name of another column has a suffix.
        header = f"{name}_kpi" if f"{name}_kpi" in cells.columns and f"{name}_kpi" not in source.kpi else name
        if header in cells.columns:
            unit = _unit(name, cells[header].to_numpy())
            form = amount_format(cells[header]) if unit != "%" else ".2%" if name == "drops" else ".1%"
            columns.append((header, _title(name, unit.strip("%")), form))
    return columns


def cell_charts(
    series: CellSeries, source: Source, state_names: Sequence[str], clock: Clock
) -> dict[str, Any]:
    """The value that detail.html needs. Each chart takes so many `rows` of a packed cell, in order."""
    drawn: list[dict[str, Any]] = []
    for name, values in series.values.items():
        unit, expression = _unit(name, values[0]), source.kpi.get(name, source.load or "")
        title, suffix = "Load" if name == "load" else _title(name, unit), unit if unit == "%" else f" {unit}"
        drawn.append(
            {"title": title, "expression": expression, "rows": len(values), "suffix": suffix.rstrip()}
        )
    states = list(map(charts.plain, state_names))
    rule = f"bad when {source.bad}" if source.bad else ""
    drawn.append({"title": "State", "expression": rule, "rows": 1, "states": states})
    x: dict[str, Any] = {"type": "linear", "tickprefix": "Snapshot ", "showtickprefix": "first"}
    if clock.has_dates:
        days = [{"dtickrange": [None, 43_200_000], "value": "%H:%M\n%a %-d %b"}]
        days += [{"dtickrange": [43_200_001, None], "value": "%-d %b\n%Y"}]
        x = {"type": "date", "tickformatstops": days, "hoverformat": "%a %Y-%m-%d %H:%M"}
        if clock.unit == "day":
            x = {"type": "date", "tickformat": "%-d %b\n%Y", "hoverformat": "%a %Y-%m-%d"}
    # Equal margins keep the charts' times in line.
    layout = charts.figure(
        [],
        x | {"automargin": False, "tickangle": 0, "ticklabelstandoff": 2},
        {"fixedrange": True, "nticks": 5, "exponentformat": "SI"},
        margin={"l": 52, "r": 8, "t": 13, "b": 34},
        showlegend=False,
        hovermode="x",
    )["layout"]
    layout["font"]["size"] = 11
    # JavaScript counts dates in milliseconds.
    step = 1000 * (clock.period_s or 3600) if clock.has_dates else float(clock.period or 1)
    times = {"times": clock.labels, "dated": clock.has_dates, "step": step}
    return {"charts": drawn, "layout": layout, "nextSteps": NEXT_STEPS} | times


def with_series(render: Callable[[], str], series: CellSeries) -> str:
    """A page, with as many cells' series as it has room for. Each is an element that opening leaves alone."""
    texts = _packed_cells(series)  # Other threads start on them while the page is rendered.
    page = render()
    room, used, elements = MAX_PAGE_BYTES - len(page.encode()), 0, []
    for place, (cell, text) in enumerate(zip(series.cells, texts, strict=True)):
        element = f'<script type="text/plain" id="series-{cell}">{text}</script>\n'
        used += len(element)
        if used > room or (used > _OTHER_BYTES and place >= series.n_named):
            break
        elements.append(element)
    body, end, rest = page.rpartition("</body>")
    return "".join([body, *elements, end, rest])


def _unit(name: str, values: Floats) -> str:
    unit = ROLES[name].unit if name in ROLES else ""
    return "%" if unit == "share" else "dBm" if unit == "dB" and np.nansum(values) < 0 else unit


def _title(name: str, unit: str) -> str:
    title = kpi_title(name)
    return (title[0].upper() + title[1:] if name in ROLES else title) + (f", {unit}" if unit else "")


def _packed_cells(series: CellSeries) -> Iterator[str]:
    """Each cell's series as text, made a few at a time so that they stay in the processor's cache."""
    runs = [slice(start, start + _CELLS_AT_ONCE) for start in range(0, len(series.cells), _CELLS_AT_ONCE)]
    return chain.from_iterable(map_threads(partial(_packed_run, series), runs))


def _packed_run(series: CellSeries, cells: slice) -> list[str]:
    """For each cell, its R rows: (R, 2) float64 origins and steps, and then (2, R, T) bytes.

    A value is (origin + code) × step, and code 0 is unknown. The bytes are the low and the high halves of
    each code's change plus 128, which compress better than the codes.
    """
    rows = []
    for name, whole in series.values.items():
        values = whole[..., cells]
        scaled = np.where(np.isfinite(values), values, np.nan) * (100 if _unit(name, values) == "%" else 1)
        # A steady value still needs its digits.
        span = np.fmax(_span(scaled[0]), np.fmax.reduce(np.abs(scaled[0])) / 50)
        step = _round_step(span / _VALUE_LEVELS, [1, 10])
        rows.append(_coded(scaled[0], step))
        if len(scaled) > 1:
            widths = np.sort(scaled[2] - scaled[1], axis=0)
            usual = widths[np.isfinite(widths).sum(axis=0) // 2, np.arange(widths.shape[1])]
            least = np.fmax(usual / _BAND_LEVELS, _span(np.concatenate(scaled[1:])) / _MOST_LEVELS)
            step = _round_step(np.fmax(least, np.where(span > 0, step, 0)), [1, 2, 5, 10])
            rows += [_coded(end, step) for end in scaled[1:]]
    rows.append(_coded(states := series.states[:, cells], np.ones(states.shape[1])))
    scales, changes = (np.stack(part, axis=1) for part in zip(*rows, strict=True))
    halves = np.stack([changes & 255, changes >> 8], axis=1).astype(np.uint8)
    return [packed(a.tobytes() + b.tobytes()) for a, b in zip(scales.astype("<f8"), halves, strict=True)]


def _span(values: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(values) - np.fmin.reduce(values), float)


def _round_step(least: Floats, multiples: list[int]) -> Floats:
    """(C,) the smallest of these multiples of a power of ten that is no less than `least`."""
    least = np.where(least > 0, least, 1)
    power = 10 ** np.floor(np.log10(least))
    return np.asarray(power * np.take(multiples, np.searchsorted(multiples, least / power - 1e-6)))


def _coded(values: Floats, step: Floats) -> tuple[Floats, Any]:
    """From (T, C) values, (C, 2) origins and steps, and (C, T) uint16 changes."""
    levels = np.rint(values / step)
    origin = np.nan_to_num(np.fmin.reduce(levels)) - 1
    codes = np.fmax(levels - origin, 0).astype(np.int32)
    return np.column_stack([origin, step]), (np.diff(codes, axis=0, prepend=0) + 128).astype(np.uint16).T
