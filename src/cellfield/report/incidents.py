"""What the analysis's page and the monitor's share: the timeline, the map and the table of incidents."""

from typing import Any

import polars as pl

from cellfield.analysis import AlarmLog
from cellfield.arrays import Floats
from cellfield.network import Network
from cellfield.report import charts
from cellfield.report.cell_map import cell_map
from cellfield.report.charts import Figure

_MAX_ROWS = 200
_MAX_DRAWN = 30
_MAX_ON_MAP = 5
_MARKERS = {
    "regional": ("Regional", "diamond"),
    "network": ("Network-wide", "star"),
    "slow": ("Slow", "triangle-up"),
    "sleeping": ("Sleeping cell", "circle-open"),
    "missing": ("Missing counters", "x"),
}


def incident_rows(log: AlarmLog, incidents: pl.DataFrame) -> dict[str, Any]:
    """The values that incidents.html needs."""
    shown = incidents.head(_MAX_ROWS).with_columns(
        pl.col("kind").replace({kind: name for kind, (name, _) in _MARKERS.items()}),
        pl.col("cells").list.len(),
        clear=pl.when("clear").then(pl.lit("Clear")).otherwise(pl.lit("May be chance")),
    )
    large = (incidents["traffic"] >= 100).any()
    return {"log": log, "incidents": shown, "traffic_format": ",.0f" if large else ".3g"}


def timeline(log: AlarmLog, last: int | None = None) -> Figure:
    """The share of bad cells with its band, alarms and incidents, for all snapshots or the `last` so many."""
    clock = log.clock.tail(last or len(log.scores))
    scores, times, gaps = log.scores.tail(len(clock.times)), clock.labels, clock.gaps
    traces = [
        charts.band("Expected band", times, scores["low_share"], scores["high_share"], gaps),
        charts.line("Expected", times, scores["expected_share"], gaps, color=charts.BLUE, width=1),
        charts.line("Observed", times, scores["observed_share"], gaps, color=charts.INK, width=1.3),
    ]
    points = log.alarms.filter(pl.col("time").is_in(times)).with_columns(
        pl.col("observed_share").fill_null(0)
    )
    for kind, (name, symbol) in _MARKERS.items():
        if len(alarms := points.filter(pl.col("kind") == kind)):
            marker = {"symbol": symbol, "size": 9, "color": charts.VERMILION}
            place = {"x": alarms["time"].to_list(), "y": charts.numbers(alarms["observed_share"])}
            traces.append({"name": name, "mode": "markers", "marker": marker} | place)
    drawn = log.incidents.filter(pl.col("clear"), pl.col("end").is_in(times)).head(_MAX_DRAWN)
    shade = "rgba(213,94,0,0.16)"
    common = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "fillcolor": shade}
    shapes = [
        common
        | {"x0": start, "x1": end, "line": {"color": shade, "width": 3}}
        | {"label": {"text": f"#{number}", "textposition": "top center", "font": {"size": 11}}}
        for number, start, end in drawn.select("incident", "start", "end").rows()
    ]
    x = {"type": "date"} if clock.has_dates else {"type": "linear", "title": {"text": "Snapshot"}}
    return charts.figure(traces, x, charts.share_axis("Bad cells"), hovermode="x", shapes=shapes)


def incident_map(network: Network, shares: Floats, title: str, incidents: pl.DataFrame) -> Figure | None:
    """`cell_map`, with the cells of the first few incidents that have a place."""
    node = {name: number for number, name in enumerate(network.names)}
    placed = incidents.filter(pl.col("kind") != "network").head(_MAX_ON_MAP)
    marked = {
        f"#{number} {_MARKERS[kind][0]}": [node[name] for name in cells if name in node]
        for number, kind, cells in placed.select("incident", "kind", "cells").rows()
    }
    return cell_map(network, shares, title, marked)
