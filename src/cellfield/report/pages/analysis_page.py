"""The report of `cellfield analyze`."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from cellfield.estimation.predictive_checks import FitCheck
from cellfield.parallel.background import Background
from cellfield.report.figures import charts
from cellfield.report.figures.cell_charts import cell_charts, kpi_columns, with_series
from cellfield.report.figures.cell_map import Mark, SliderStates, cell_map
from cellfield.report.figures.incident_timeline import incident_marks, incident_rows, timeline
from cellfield.report.pages.rendering import render_page
from cellfield.report.pages.stress_page import stress_figures, stress_marks
from cellfield.workflows.alarm_log import clear_first
from cellfield.workflows.analyze.analysis import Analysis
from cellfield.workflows.cell_series import cell_series
from cellfield.workflows.cell_summaries import worst_first
from cellfield.workflows.stress.stress_result import Stress

_MAX_DOTS, _MAX_WORST, _WORST_OUTLINED = 2000, 5000, 5


def page(analysis: Analysis, downloads: Mapping[str, bytes]) -> str:
    fit, cells, log, read = analysis.fit, analysis.cells, analysis.log, analysis.observations
    stress = analysis.stress if isinstance(analysis.stress, Stress) else None
    incidents = clear_first(analysis.incidents)
    figures, marks = ({"timeline": timeline(log)}, incident_marks(log, incidents)) if log else ({}, [])
    if listed := analysis.worst_cells["cell"].to_list():
        marks.append(Mark("Worst cells", "The head of the list below.", listed[:_WORST_OUTLINED]))
    layers = {"Time bad, whole period": cells["bad_share"]}
    if stress:
        figures |= stress_figures(stress)
        marks += stress_marks(stress)
        layers["Chance of being bad, own busy hour"] = cells["busy_bad_chance"]
    if fit and fit.check:
        figures["check"] = _check_figure(fit.check)
    choice = cells.clone(), listed, incidents["cells"].to_list()
    with Background(lambda _: cell_series(read, analysis.monitor, *choice)) as gathering:
        slider = SliderStates(read, read.state_names, log) if log else None
        drawn_map = cell_map(analysis.mapped_cells, layers, marks, slider)
        series = gathering.result(lambda _: None)
    render = partial(
        render_page,
        "analysis.html",
        "Network report",
        figures,
        downloads,
        analysis.settings.synthetic,
        analysis=analysis,
        stress=stress,
        map=drawn_map,
        detail=cell_charts(series, read.source, read.state_names, analysis.clock),
        cells=worst_first(cells),
        worst=analysis.worst_cells.head(_MAX_WORST),
        kpis=kpi_columns(cells, read.source),
        log=log,
        incidents=log and incident_rows(log, incidents),
    )
    return with_series(render, series)


def _check_figure(check: FitCheck) -> charts.Figure:
    """Each held-out snapshot's observed share against the one predicted from its loads."""
    rows = np.flatnonzero(~np.isnan(check.expected))
    rows = rows[:: len(rows) // _MAX_DOTS + 1]
    inside = (check.low[rows] <= check.observed[rows]) & (check.observed[rows] <= check.high[rows])
    top = float(check.expected[rows].max())
    traces = []
    for name, chosen, symbol, colour in (
        ("In the predicted range", rows[inside], "circle", charts.BLUE),
        ("Outside it", rows[~inside], "x", charts.VERMILION),
    ):
        x, y = charts.numbers(check.expected[chosen]), charts.numbers(check.observed[chosen])
        marker = {"symbol": symbol, "color": colour, "size": 6, "opacity": 0.6}
        traces.append({"name": name, "x": x, "y": y, "mode": "markers", "marker": marker})
    traces.append(charts.line("Perfect", [0, top], [0, top], color=charts.GREY, width=1, dash="dot"))
    return charts.figure(traces, charts.share_axis("Predicted"), charts.share_axis("Observed bad cells"))
