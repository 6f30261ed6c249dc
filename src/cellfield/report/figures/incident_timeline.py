"""What the analysis's page and the monitor's share: the timeline, and incidents in a table and on the map."""

import polars as pl

from cellfield.report.figures import charts
from cellfield.report.figures.cell_map import Mark
from cellfield.report.figures.charts import Figure
from cellfield.workflows.alarm_log import HARMS, AlarmLog
from cellfield.workflows.incident_rows import NEXT_STEP

_MAX_ROWS, _MAX_SHADED, _MAX_FEATURED, _MAX_NAMES = 1000, 30, 3, 25
_IS_VOID = pl.col("closed_as").is_in(["merged", "withdrawn"]).fill_null(False)
_STANDS_OUT = pl.col("clear") & ~_IS_VOID
_MARKERS = {
    "kpi": ("KPIs", "square"),
    "regional": ("Regional", "diamond"),
    "network": ("Network-wide", "star"),
    "slow": ("Slow", "triangle-up"),
    "sleeping": ("Sleeping cell", "circle-open"),
    "missing": ("Missing counters", "x"),
}


def incident_rows(log: AlarmLog, incidents: pl.DataFrame) -> pl.DataFrame:
    """The first of these incidents, as incidents.html shows them."""
    shown = incidents.head(_MAX_ROWS)
    spans = [
        f"{log.clock.span(start, start)}, still open" if status == "open" else log.clock.span(start, end)
        for start, end, status in shown.select("start", "end", "status").rows()
    ]
    return shown.with_columns(
        pl.col("cells").list.len(),
        when=pl.Series(spans, dtype=pl.String),
        names=pl.col("cells").list.head(_MAX_NAMES),
        severity=pl.when(_IS_VOID)
        .then("closed_as")
        .when("clear")
        .then("severity")
        .otherwise(pl.col("severity") + ", may be chance"),
        next_step=NEXT_STEP,
    )


def incident_marks(log: AlarmLog, incidents: pl.DataFrame) -> list[Mark]:
    """A mark for each of the `incident_rows`. Featured are the first open one, and clear, harmful ones."""
    notable = pl.concat([log.open_incidents.filter(HARMS).head(1), incidents.filter(_STANDS_OUT, HARMS)])[
        "incident"
    ]
    featured = notable.unique(maintain_order=True).head(_MAX_FEATURED).to_list()
    moments, marks = log.worst_moments(shown := incidents.head(_MAX_ROWS)), []
    shaded = featured + shown.filter(_STANDS_OUT)["incident"].head(_MAX_SHADED).to_list()
    for row in shown.iter_rows(named=True):
        number, start, end = row["incident"], row["start"], row["end"]
        # One that was merged or withdrawn has no alarms left.
        time, cells = moments.get(number, (start, row["cells"]))
        when = log.clock.span(start, end) + f", worst at {time.removeprefix(start[:11] * (' ' in start))}" * (
            start != end
        )
        text = f"{when}. {row['explanation']}"
        facts = number in featured, number, start, end, time, cells, number in shaded
        marks.append(Mark(f"Incident {number}", text, row["cells"], *facts))
    return sorted(marks, key=lambda mark: featured.index(mark.number) if mark.featured else len(featured))


def timeline(log: AlarmLog, last: int | None = None) -> Figure:
    """The share of bad cells with its band, alarms and incidents, for all snapshots or the `last` so many."""
    clock = log.clock.tail(last or len(log.scores))
    scores, times, gaps = log.scores.tail(len(clock.times)), clock.labels, clock.gaps
    traces = [
        charts.band("Expected range", times, scores["low_share"], scores["high_share"], gaps),
        charts.line("Expected", times, scores["expected_share"], gaps, color=charts.BLUE, width=1),
        charts.line("Observed", times, scores["observed_share"], gaps, color=charts.INK, width=1.3),
    ]
    points = log.alarms.filter(pl.col("time").is_in(times)).unique(["time", "kind"], maintain_order=True)
    for kind, (name, symbol) in _MARKERS.items():
        if len(alarms := points.filter(pl.col("kind") == kind)):
            marker = {"symbol": symbol, "size": 9, "color": charts.VERMILION}
            when, shares = alarms["time"].to_list(), charts.numbers(alarms["observed_share"].fill_null(0))
            traces.append({"name": name, "mode": "markers", "marker": marker, "x": when, "y": shares})
    drawn = log.incidents.filter(_STANDS_OUT, pl.col("end").is_in(times)).head(_MAX_SHADED)
    shade = "rgba(213,94,0,0.16)"
    common = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "fillcolor": shade}
    shapes = [
        common
        | {"x0": start, "x1": end, "line": {"color": shade, "width": 3}}
        | {"label": {"text": f"#{number}", "textposition": "top center", "font": {"size": 11}}}
        for number, start, end in drawn.select("incident", "start", "end").rows()
    ]
    # The last shape is the slider's time, which map.js moves.
    line = {"color": charts.BLUE, "width": 2}
    shapes.append({"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": line, "visible": False})
    x = {"type": "date"} if clock.has_dates else {"type": "linear", "title": {"text": "Snapshot"}}
    return charts.figure(traces, x, charts.share_axis("Bad cells"), hovermode="x", shapes=shapes)
