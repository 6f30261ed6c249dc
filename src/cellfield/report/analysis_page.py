"""The report of `cellfield analyze`."""

import numpy as np
import polars as pl

from cellfield.analysis import Analysis
from cellfield.report import curves
from cellfield.report.cell_map import MAX_MARKERS, cell_map
from cellfield.report.page import render_page
from cellfield.whatif import StressCurve

_MAX_CELL_ROWS = 2000
_MAX_EPISODE_ROWS = 200
_MAX_NAMES = 4


def analysis_page(analysis: Analysis) -> str:
    """One HTML file that opens offline."""
    fit, cells, network = analysis.fit, analysis.cells, analysis.fit.model.network
    stress = analysis.stress if isinstance(analysis.stress, StressCurve) else None
    blamed = np.flatnonzero(cells["alarms"] >= max(cells["alarms"].to_numpy().max() / 2, 2)).tolist()
    figures = {
        "map": cell_map(network, cells["bad_share"].to_numpy(), "Time bad", blamed),
        "timeline": curves.timeline(analysis.scores, analysis.clock),
        "stress": stress and curves.stress_figure(stress, "Without knock-on"),
        "check": fit.check and curves.check_figure(fit.check),
    }
    names = pl.col("cells").str.split(" | ")
    more = pl.format(" and {} more", names.list.len() - _MAX_NAMES)
    first_names = names.list.head(_MAX_NAMES).list.join(", ") + pl.when(names.list.len() > _MAX_NAMES).then(
        more
    ).otherwise(pl.lit(""))
    return render_page(
        "analysis.html",
        "Network report",
        {name: figure for name, figure in figures.items() if figure},
        analysis=analysis,
        stress=stress,
        load_format=_load_format(cells),
        map_is_averaged=network.n_nodes > MAX_MARKERS,
        cells=cells.sort("bad_share", descending=True, nulls_last=True, maintain_order=True).head(
            _MAX_CELL_ROWS
        ),
        episodes=analysis.episodes.head(_MAX_EPISODE_ROWS).with_columns(first_names),
    )


def _load_format(cells: pl.DataFrame) -> str:
    large = "mean_load" in cells.columns and (cells["mean_load"].abs() >= 1000).any()
    return ",.0f" if large else ".3g"
