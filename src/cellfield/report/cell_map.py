"""Cells where they stand, coloured by a share."""

from collections.abc import Mapping, Sequence

import numpy as np

from cellfield.arrays import Floats, Ints
from cellfield.network import Network
from cellfield.report import charts
from cellfield.report.charts import Figure, Trace

# Past these, a browser slows down and the eye gains nothing.
MAX_MARKERS = 6000
_MAX_EDGES = 3000
_SQUARES_ACROSS = 75
_LIGHT_TO_DARK = ["#fff3b0", "#fec44f", "#ec7014", "#993404", "#3d1602"]
_OUTLINES = (
    ("circle-open", charts.BLUE),
    ("square-open", "#009e73"),
    ("diamond-open", "#cc79a7"),
    ("hexagon-open", charts.INK),
    ("pentagon-open", "#56b4e9"),
)


def cell_map(
    network: Network, shares: Floats, title: str, marked: Mapping[str, Sequence[int]] | None = None
) -> Figure | None:
    """None if there are no positions. `shares` is (N,), NaN where unknown; `marked` sets get outlines."""
    if network.positions_m is None or np.isnan(network.positions_m).all():
        return None
    km = (network.positions_m - np.nanmin(network.positions_m, axis=0)) / 1000
    placed = np.flatnonzero(~np.isnan(km).any(axis=1))
    if len(placed) > MAX_MARKERS:
        size, traces = 5.0, [_squares(km[placed], shares[placed], title)]
    else:
        km[placed] = _fanned_out(km[placed])
        size = float(np.clip(190 / np.sqrt(len(placed)), 5, 16))
        traces = [*_edges(network, km), _markers(network, km, placed, shares, title, size)]
    for (name, nodes), (symbol, colour) in zip((marked or {}).items(), _OUTLINES, strict=False):
        outline = {"symbol": symbol, "size": size + 5, "color": colour, "line": {"width": 1.5}}
        style = {"name": name, "mode": "markers", "marker": outline, "hoverinfo": "skip", "showlegend": True}
        traces.append(_xy(km[list(nodes[:MAX_MARKERS])]) | style)
    east, north = {"title": {"text": "km east"}}, {"title": {"text": "km north"}, "scaleanchor": "x"}
    bare = {"showgrid": False}
    return charts.figure(traces, east | bare, north | bare, hovermode="closest") | {"height_px": 600}


def _fanned_out(km: Floats) -> Floats:
    """Cells that share a position, moved onto a small circle around it so that each can be seen."""
    spots, spot, counts = np.unique(km.round(2), axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(spot, kind="stable")
    rank = np.empty(len(km))
    rank[order] = np.arange(len(km)) - (np.cumsum(counts) - counts)[spot[order]]
    angle = 2 * np.pi * rank / counts[spot]
    spacing = np.ptp(spots, axis=0).max() / np.sqrt(len(spots)) or 0.1
    radius = np.where(counts[spot] > 1, spacing / 4, 0)
    return np.asarray(km + radius[:, None] * np.column_stack([np.sin(angle), np.cos(angle)]))


def _edges(network: Network, km: Floats) -> list[Trace]:
    if not 0 < network.n_edges <= _MAX_EDGES:
        return []
    ends = np.concatenate([km[network.edges], np.full((network.n_edges, 1, 2), np.nan)], axis=1)
    style = {"mode": "lines", "line": {"color": "#b4bec8", "width": 0.8}, "hoverinfo": "skip"}
    return [{"name": "Neighbours"} | _xy(ends.reshape(-1, 2)) | style]


def _markers(network: Network, km: Floats, placed: Ints, shares: Floats, title: str, size: float) -> Trace:
    # The worst are drawn last, on top.
    placed = placed[np.argsort(np.nan_to_num(shares[placed], nan=-1))]
    texts = [
        f"{charts.plain(network.names[node])}<br>"
        + ("no data" if np.isnan(shares[node]) else f"{title}: {shares[node]:.1%}")
        for node in placed
    ]
    scale = {"color": charts.numbers(shares[placed])} | _colours(title)
    marker = {"size": size, "line": {"color": charts.GREY, "width": 0.5}} | scale
    cells = {
        "mode": "markers",
        "marker": marker,
        "hovertext": texts,
        "hoverinfo": "text",
        "showlegend": False,
    }
    return _xy(km[placed]) | cells


def _squares(km: Floats, shares: Floats, title: str) -> Trace:
    side = km.max() / _SQUARES_ACROSS or 1.0
    known = ~np.isnan(shares)
    column, row = (km[known] // side).astype(int).T
    sums, counts = np.zeros((2, _SQUARES_ACROSS + 1, _SQUARES_ACROSS + 1))
    np.add.at(sums, (row, column), shares[known])
    np.add.at(counts, (row, column), 1)
    means = sums / np.where(counts, counts, np.nan)
    grid = {"x0": side / 2, "y0": side / 2, "dx": side, "dy": side, "z": list(map(charts.numbers, means))}
    hover = {"hoverongaps": False, "hovertemplate": "%{z:.1%}<extra></extra>"}
    return {"type": "heatmap"} | grid | hover | _colours(title)


def _colours(title: str) -> dict[str, object]:
    stops = [[index / (len(_LIGHT_TO_DARK) - 1), colour] for index, colour in enumerate(_LIGHT_TO_DARK)]
    bar = {
        "title": {"text": title, "side": "right"},
        "tickformat": ".1~%",
        "thickness": 12,
        "outlinewidth": 0,
    }
    return {"colorscale": stops, "colorbar": bar}


def _xy(km: Floats) -> Trace:
    return {"x": charts.numbers(km[:, 0], 3), "y": charts.numbers(km[:, 1], 3)}
