"""The report of `cellfield stress`, and the figures that it shares with that of `analyze`."""

import polars as pl

from cellfield.analysis import Stress, stress_findings
from cellfield.report import charts
from cellfield.report.cell_map import cell_map
from cellfield.report.charts import Figure
from cellfield.report.page import render_page
from cellfield.whatif import Curve, Refusal, Tipping

_SCENARIO_ROWS = 500


def stress_page(result: Stress | Refusal) -> str:
    """One HTML file that opens offline."""
    stress = result if isinstance(result, Stress) else None
    figures, hit = stress_figures(stress), None
    if stress and stress.scenario:
        rise = pl.col("scenario_bad_chance") - pl.col("bad_chance")
        hit = stress.cells.sort(rise.abs(), descending=True, nulls_last=True).head(_SCENARIO_ROWS)
        chances = stress.scenario.cells["bad_chance"].to_numpy()
        if figure := cell_map(stress.basis.model.network, chances, "Chance of being bad"):
            figures["scenario"] = figure
    findings = stress_findings(result).values()
    return render_page("stress.html", "Stress test", figures, stress=stress, findings=findings, hit=hit)


def stress_figures(stress: Stress | None) -> dict[str, Figure]:
    """What stress_panels.html draws."""
    if stress is None:
        return {}
    network, tipping = stress.basis.model.network, stress.tipping
    named = {
        "Weakest region": stress.weakest.cells,
        "Relieve first": stress.relief.sets.filter(goal="bad_cells")["cell"].to_list(),
        "Cascade starts": stress.cascade.cells if stress.cascade else (),
    }
    marked = {name: list(map(network.names.index, cells)) for name, cells in named.items() if cells}
    figures = {
        "stress": _growth_figure(stress.curve),
        "tipping": _tipping_figure(tipping, stress.curve.growth_seen)
        if tipping and tipping.kind != "gradual"
        else None,
        "weak": cell_map(network, stress.chances, "Chance of being bad", marked),
    }
    return {name: figure for name, figure in figures.items() if figure}


def _growth_figure(curve: Curve) -> Figure:
    growth = charts.numbers(curve.growth)
    ends = [growth[0], growth[-1]]
    traces = [
        charts.band("90% of such hours", growth, curve.low, curve.high),
        charts.line("Expected", growth, curve.expected, color=charts.BLUE, width=2.5),
        charts.line("Limit", ends, [curve.limit] * 2, color=charts.VERMILION, width=1.2, dash="dot"),
    ]
    if curve.uncoupled is not None:
        traces.append(charts.line("Without knock-on", growth, curve.uncoupled, color=charts.INK, dash="dash"))
    if curve.headroom is not None:
        marker = {"symbol": "diamond", "size": 11, "color": charts.VERMILION}
        point = {"x": [curve.headroom], "y": [curve.limit], "mode": "markers", "marker": marker}
        traces.append({"name": "Headroom"} | point)
    return _against_growth(traces, float(curve.growth[0]), float(curve.growth[-1]), curve.growth_seen)


def _tipping_figure(tipping: Tipping, growth_seen: float) -> Figure:
    growth, traces = charts.numbers(tipping.growth), []
    for loop in tipping.loops if tipping.kind == "hysteresis" else tipping.loops[-1:]:
        slowest = loop is tipping.loops[-1]
        for name, shares, colour, dash in (
            ("Load rising", loop.rising, charts.BLUE, "solid"),
            ("Load falling", loop.falling, charts.VERMILION, "dash"),
        ):
            label = name if slowest else f"{name}, {loop.sweeps} sweeps"
            line = charts.line(label, growth, shares, width=2.5 if slowest else 1, color=colour, dash=dash)
            traces.append(line | {"showlegend": slowest, "opacity": 1 if slowest else 0.5})
    return _against_growth(traces, float(tipping.growth[0]), float(tipping.growth[-1]), growth_seen)


def _against_growth(traces: list[charts.Trace], bottom: float, top: float, growth_seen: float) -> Figure:
    """With shading over the loads that were never seen."""
    unseen = {
        "type": "rect",
        "x0": growth_seen,
        "x1": top,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "layer": "below",
        "fillcolor": "rgba(123,135,148,0.13)",
        "line": {"width": 0},
        "label": {"text": "Beyond the loads seen", "textposition": "bottom right", "font": {"size": 12}},
    }
    x = charts.share_axis("Growth of every cell's load") | {"range": [bottom, top]}
    shapes = [unseen] if growth_seen < top else []
    figure = charts.figure(traces, x, charts.share_axis("Bad cells"), shapes=shapes, hovermode="x")
    return figure | {"height_px": 400}
