"""What map.js draws: cells in their places, shares to colour them by, sets to outline, and their history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Ints
from cellfield.core.wording import visible
from cellfield.monitoring.snapshots import Snapshots
from cellfield.report.figures.charts import numbers
from cellfield.report.pages.rendering import packed
from cellfield.tables.observations import Observations
from cellfield.workflows.alarm_log import AlarmLog
from cellfield.workflows.cell_summaries import percentages, slider_frames
from cellfield.workflows.map_marks import MAX_DRAWN, MappedCells, squares_of

_MAX_EDGES = 60_000


@dataclass(frozen=True)
class Mark:
    """Cells that the map can outline. An incident has a `number`, and its first and last time as labels.

    Its text is about the `worst_cells` at its `worst` time. `featured` ones get a button beside the map,
    and `shaded` ones a span above the slider.
    """

    title: str
    text: str
    cells: Sequence[str]
    featured: bool = True
    number: int | None = None
    start: str | None = None
    end: str | None = None
    worst: str | None = None
    worst_cells: Sequence[str] = ()
    shaded: bool = False


@dataclass(frozen=True)
class SliderStates:
    """The (T, N) states that the slider runs through, their names, and a log that holds their times."""

    snapshots: Observations | Snapshots
    state_names: Sequence[str]
    log: AlarmLog


@dataclass(frozen=True)
class SliderMonths:
    """Predicted (M, N) states, -1 for none, their names, and a label and a summary for each month."""

    states: Ints
    state_names: Sequence[str]
    labels: Sequence[str]
    summaries: Sequence[str]


def cell_map(
    mapped: MappedCells,
    layers: Mapping[str, pl.Series],
    marks: Sequence[Mark],
    history: SliderStates | SliderMonths | None = None,
) -> dict[str, Any]:
    """The value that map.html needs. `layers` are (N,) shares by their titles; the first is shown first."""
    network, places = mapped.network, mapped.places
    node = {name: number for number, name in enumerate(network.names)}
    groups, squares = squares_of(places.positions) or (None, None)
    sites = mapped.sites or ()

    def nodes(names: Sequence[str]) -> list[int]:
        return [node[name] for name in names if name in node]

    return {
        "names": list(map(visible, network.names)),
        "sites": [site and visible(site) for site in sites],
        "toScale": places.to_scale,
        "x": numbers(places.positions[:, 0], 2),
        "y": numbers(places.positions[:, 1], 2),
        "unplaced": int(np.isnan(places.positions[:, 0]).sum()),
        "reach": numbers(places.reach, 2),
        "azimuth": None if np.isnan(places.azimuths_deg).all() else numbers(places.azimuths_deg, 0),
        "rank": places.rank.tolist(),
        "stack": places.stack.tolist(),
        "edges": network.edges.tolist() if network.n_edges <= _MAX_EDGES else [],
        "maxDrawn": MAX_DRAWN,
        "square": None if groups is None else groups.tolist(),
        "squares": None if squares is None else squares.round(2).tolist(),
        "layers": [{"title": title, "values": _shares(values)} for title, values in layers.items()],
        "marks": [
            vars(mark)
            | {"text": visible(mark.text), "cells": nodes(mark.cells), "worst_cells": nodes(mark.worst_cells)}
            for mark in marks
        ],
        "history": history and _slider_data(history, groups),
    }


def _shares(values: pl.Series) -> list[float | None]:
    """Rounded as a table's text is, since NumPy would round some halves the other way."""
    return [share and round(round(100 * share, 1) / 100, 3) for share in values.fill_nan(None).to_list()]


def _month_data(months: SliderMonths, groups: Ints | None) -> dict[str, Any]:
    """A square shows the share of its cells that are not in the first state."""
    states = frames = months.states
    if groups is not None:
        known, bad = (
            [np.bincount(groups + 1, row)[1:] for row in each] for each in (states >= 0, states > 0)
        )
        frames = percentages(np.array(known), np.array(bad))
    return {
        "frames": packed(frames.tobytes()),
        "step": 1,
        "states": months.state_names if groups is None else None,
        "times": months.labels,
        "dated": True,
        "observed": numbers((states > 0).mean(axis=1)),
        "summaries": months.summaries,
    }


def _slider_data(history: SliderStates | SliderMonths, groups: Ints | None) -> dict[str, Any]:
    if isinstance(history, SliderMonths):
        return _month_data(history, groups)
    log, shown = history.log, slider_frames(history.snapshots, len(history.state_names), groups)
    rows = np.searchsorted(log.clock.times, history.snapshots.times)
    return {
        "frames": packed(shown.values.tobytes()),
        "step": shown.step,
        "states": [visible(name) for name in history.state_names] if shown.exact else None,
        "times": [log.clock.labels[row] for row in rows],
        "dated": log.clock.has_dates,
        "observed": numbers(log.scores["observed_share"][rows]),
        "expected": numbers(log.scores["expected_share"][rows]),
    }
