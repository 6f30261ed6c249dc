"""The report of `cellfield monitor`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from cellfield.core.wording import counted
from cellfield.report.figures.cell_charts import cell_charts, kpi_columns, with_series
from cellfield.report.figures.cell_map import SliderStates, cell_map
from cellfield.report.figures.incident_timeline import incident_marks, incident_rows, timeline
from cellfield.report.pages.rendering import render_page
from cellfield.workflows.cell_series import cell_series
from cellfield.workflows.monitor.watch_result import CELLS_SHOWN, RECENT_SNAPSHOTS, Watch

_TITLE = "Network monitor"
# Twelve weeks of hours.
_TIMELINE_SNAPSHOTS = 2016
# Each run works out the expected bands of all cells anew, so a large network's charts are shorter.
_CHARTED_VALUES = 100_000


def page(watch: Watch, downloads: Mapping[str, bytes]) -> str:
    log, recent, model = watch.log, watch.state.recent, watch.saved.model
    cells, incidents = watch.mapped_cells.cells, pl.concat([watch.open_incidents, watch.ended_incidents])
    tables = {
        "open": incident_rows(log, watch.open_incidents),
        "ended": incident_rows(log, watch.ended_incidents),
    }
    if not len(recent):
        return render_page(
            "monitor.html", _TITLE, {}, downloads, watch.saved.synthetic, watch=watch, log=log, **tables
        )
    period = f"last {counted(min(len(recent), RECENT_SNAPSHOTS), log.clock.unit)}"
    history = SliderStates(recent, ["good", *["degraded"] * (model.n_states - 2), "bad"], log)
    layers, marks = {f"Time bad, {period}": cells["bad_share"]}, incident_marks(log, incidents)
    charted = recent[-max(_CHARTED_VALUES // len(cells), RECENT_SNAPSHOTS) :]
    series = cell_series(charted, watch.monitor, cells, [], incidents["cells"].to_list(), CELLS_SHOWN)
    render = partial(
        render_page,
        "monitor.html",
        _TITLE,
        {"timeline": timeline(log, _TIMELINE_SNAPSHOTS)},
        downloads,
        watch.saved.synthetic,
        watch=watch,
        map=cell_map(watch.mapped_cells, layers, marks, history),
        period=period,
        cells=watch.shown_cells,
        log=log,
        incidents=incidents,
        **tables,
        kpis=kpi_columns(watch.shown_cells, watch.saved.source),
        detail=cell_charts(
            series, watch.saved.source, history.state_names, replace(log.clock, times=charted.times)
        ),
    )
    return with_series(render, series)
