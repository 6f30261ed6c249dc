"""The report of `cellfield analyze`."""

import polars as pl

from cellfield.analysis import Analysis, Stress
from cellfield.report import curves
from cellfield.report.cell_map import MAX_MARKERS
from cellfield.report.incidents import incident_map, incident_rows, timeline
from cellfield.report.page import render_page
from cellfield.report.stress_page import stress_figures

_MAX_CELL_ROWS = 2000


def analysis_page(analysis: Analysis) -> str:
    """One HTML file that opens offline."""
    fit, cells, network = analysis.fit, analysis.cells, analysis.fit.model.network
    stress = analysis.stress if isinstance(analysis.stress, Stress) else None
    figures = {
        "map": incident_map(
            network, cells["bad_share"].to_numpy(), "Time bad", analysis.incidents.filter("clear")
        ),
        "timeline": timeline(analysis.log),
        **stress_figures(stress),
        "check": fit.check and curves.check_figure(fit.check),
    }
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
        **incident_rows(analysis.log, analysis.incidents),
    )


def _load_format(cells: pl.DataFrame) -> str:
    large = "mean_load" in cells.columns and (cells["mean_load"].abs() >= 1000).any()
    return ",.0f" if large else ".3g"
