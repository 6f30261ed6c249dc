"""The share of bad cells: as load grows, and against its held-out prediction."""

import numpy as np

from cellfield.estimation import FitCheck
from cellfield.report import charts
from cellfield.report.charts import Figure
from cellfield.whatif import StressCurve

_MAX_DOTS = 2000


def stress_figure(stress: StressCurve, uncoupled_name: str) -> Figure:
    """With the limit, the headroom, and shading over the loads that were never seen."""
    growth, top = charts.numbers(stress.growth), float(stress.growth[-1])
    traces = [
        charts.band("90% of busy hours", growth, stress.low, stress.high),
        charts.line("Expected", growth, stress.expected, color=charts.BLUE, width=2.5),
        charts.line("Limit", [0, top], [stress.limit] * 2, color=charts.VERMILION, width=1.2, dash="dot"),
    ]
    if stress.uncoupled is not None:
        traces.append(charts.line(uncoupled_name, growth, stress.uncoupled, color=charts.INK, dash="dash"))
    if stress.headroom is not None:
        marker = {"symbol": "diamond", "size": 11, "color": charts.VERMILION}
        point = {"x": [stress.headroom], "y": [stress.limit], "mode": "markers", "marker": marker}
        traces.append({"name": "Headroom"} | point)
    unseen = {
        "type": "rect",
        "x0": stress.growth_seen,
        "x1": top,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "layer": "below",
        "fillcolor": "rgba(123,135,148,0.13)",
        "line": {"width": 0},
        "label": {"text": "Beyond the loads seen", "textposition": "top left", "font": {"size": 12}},
    }
    x = charts.share_axis("Growth of every cell's load") | {"range": [0, top]}
    shapes = [unseen] if stress.growth_seen < top else []
    return charts.figure(traces, x, charts.share_axis("Bad cells"), shapes=shapes, hovermode="x") | {
        "height_px": 400
    }


def check_figure(check: FitCheck) -> Figure:
    """Each held-out snapshot's observed share against the one predicted from its loads."""
    rows = np.flatnonzero(~np.isnan(check.expected))
    rows = rows[:: len(rows) // _MAX_DOTS + 1]
    inside = (check.low[rows] <= check.observed[rows]) & (check.observed[rows] <= check.high[rows])
    top = float(check.expected[rows].max())
    traces = [
        {
            "name": name,
            "x": charts.numbers(check.expected[chosen]),
            "y": charts.numbers(check.observed[chosen]),
            "mode": "markers",
            "marker": {"symbol": symbol, "color": colour, "size": 6, "opacity": 0.6},
        }
        for name, chosen, symbol, colour in (
            ("In the band", rows[inside], "circle", charts.BLUE),
            ("Outside it", rows[~inside], "x", charts.VERMILION),
        )
    ]
    traces.append(charts.line("Perfect", [0, top], [0, top], color=charts.GREY, width=1, dash="dot"))
    return charts.figure(traces, charts.share_axis("Predicted"), charts.share_axis("Observed bad cells"))
