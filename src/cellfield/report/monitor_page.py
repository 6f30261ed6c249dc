"""The report of `cellfield monitor`."""

import numpy as np
import polars as pl

from cellfield.analysis import Watch
from cellfield.report.incidents import incident_map, incident_rows, timeline
from cellfield.report.page import render_page

_MAX_SNAPSHOTS = 2016
_MAP_SNAPSHOTS = 24


def monitor_page(watch: Watch) -> str:
    """One HTML file that opens offline."""
    log, recent, model = watch.log, watch.state.recent[-_MAP_SNAPSHOTS:], watch.saved.model
    known = recent.known.sum(axis=0)
    shares = np.sum(recent.labels == model.n_states - 1, axis=0, where=recent.known) / np.where(
        known, known, np.nan
    )
    earlier = log.incidents.filter(~pl.col("incident").is_in(watch.incidents["incident"].to_list()))
    figures = {
        "timeline": timeline(log, _MAX_SNAPSHOTS),
        "map": incident_map(model.network, shares, "Time bad", watch.incidents),
    }
    return render_page(
        "monitor.html",
        "Network monitor",
        {name: figure for name, figure in figures.items() if figure},
        watch=watch,
        map_snapshots=len(recent),
        **incident_rows(log, pl.concat([watch.incidents, earlier.sort("incident", descending=True)])),
    )
