"""Where each cell's users are. The map is made once, from the base network, and no change moves it."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from cellfield.core.arrays import Floats, Ints
from cellfield.radio.draws import ranks_within
from cellfield.radio.layout import Cells, build_cells
from cellfield.radio.scenario import Scenario
from cellfield.radio.servers import Radio, Servers
from cellfield.radio.traffic.user_points import UserPoints, build_user_points

# A listed cell that is the best server at fewer points than the first number gets the second as well.
_FEWEST_POINTS, _POINTS_GIVEN = 4, 16
_FAVOUR_MARGIN = 2
_UNCOVERED_WEIGHT = 1e-9
# Handovers also follow roads and speeds, so users follow them only to this power. Both kinds of share get a
# floor, since a few points or counts say little.
_HANDOVER_POWER, _SHARE_FLOOR = 0.7, 0.02
_FARTHEST = 3  # in multiples of the cell's mean distance


class TrafficMap:
    """The user `points` of a base network's `radio`, and their `servers` there."""

    def __init__(self, scenario: Scenario) -> None:
        cells = build_cells(scenario)
        radio = Radio(scenario, cells)
        self.radio, self.points = radio, build_user_points(scenario, cells)
        self.servers = radio.servers(self.points, cells.power_w)
        if cells.listed and scenario.mode == "mean":
            n_points = np.bincount(self.servers.best[self.points.layer == 0], minlength=len(cells))
            if len(short := np.flatnonzero((n_points < _FEWEST_POINTS) & cells.has_users)):
                added = self._points_kept_by(short)
                pairs = zip(self.servers, radio.servers(added, cells.power_w), strict=True)
                self.points = self.points.joined(added)
                self.servers = Servers._make(map(np.concatenate, pairs))

    def _points_kept_by(self, short: Ints) -> UserPoints:
        """For each of these cells, copies of its site's points where it is nearest to being the best."""
        cells, points = self.radio.cells, self.points
        counts = np.bincount(points.site[points.layer == 0])
        group, rank = ranks_within(counts[cells.site[short]])
        cell = short[group]
        point = (np.cumsum(counts) - counts)[cells.site[cell]] + rank
        # With no power, no cell is a server, and so all the gains stay in `other_gain`.
        links, gain = self.radio.link(points[point], np.zeros(len(cells))), np.full(len(point), 1e-30)
        slots = np.flatnonzero(links.user >= 0)
        which, at = links.places_of(slots, cell[links.user[slots]])
        gain[links.user[slots[which]]] = links.other_gain[at]
        best_w = self.servers.best_gain[point] * cells.power_w[self.servers.best[point]]
        shortfall = best_w / (gain * cells.power_w[cell])
        kept = np.lexsort((shortfall.round(3), group))[rank < _POINTS_GIVEN]
        favour = (_FAVOUR_MARGIN * shortfall[kept]).astype(np.float32)
        return replace(points[point[kept]], favoured=cell[kept], favour=favour)

    @cached_property
    def edge(self) -> Floats:
        """(P,) the second-best cell's amplitude over the best one's: 1 on a border, and 0 far from any."""
        servers, power_w = self.servers, self.radio.cells.power_w
        ratio = servers.second_gain * power_w[servers.second] / (servers.best_gain * power_w[servers.best])
        return np.sqrt(np.minimum(ratio, 1))

    @cached_property
    def relative_distance(self) -> Floats:
        """(P,) each point's distance, over the mean of its cell's area."""
        best, distance_m, area = self.servers.best, self.servers.distance_m, self.area
        mean_m = np.bincount(best, area * distance_m)[best] / np.maximum(np.bincount(best, area)[best], 1e-30)
        return np.minimum(distance_m / np.maximum(mean_m, 1), _FARTHEST)

    @cached_property
    def area(self) -> Floats:
        """(P,) the area that each point stands for, where users can be; 0 in hot spots."""
        area, radio = self.points.weight * (self.points.layer == 0), self.radio
        if radio.scenario.traffic.only_where_covered:
            area = area * np.maximum(radio.is_covered(self.servers, radio.cells.power_w), _UNCOVERED_WEIGHT)
        return np.asarray(area)

    def weights(self, cells: Cells) -> Floats:
        """(P,) the points' weights, with the biases and handovers that `cells` list."""
        biases = cells.given("distance_bias", 0), cells.given("edge_bias", 0)
        area = self.biased(self.following_handovers(cells), *biases)
        return np.where(self.points.layer == 0, area, self.points.weight)

    def biased(self, weight: Floats, distance_bias: Floats, edge_bias: Floats) -> Floats:
        """(P,) weights tilted by each cell's biases: the least change that moves the two means."""
        if not (distance_bias.any() or edge_bias.any()):
            return weight
        best = self.servers.best
        return np.asarray(
            weight * np.exp(distance_bias[best] * self.relative_distance + edge_bias[best] * self.edge)
        )

    def borders(self, weight: Floats) -> csr_array:
        """(N, N) how many of a cell's users are near its border with each other cell, in any unit."""
        servers, n_cells = self.servers, len(self.radio.cells)
        has_two = servers.second >= 0
        near = (weight * self.edge**2)[has_two]
        return csr_array((near, (servers.best[has_two], servers.second[has_two])), shape=(n_cells, n_cells))

    def following_handovers(self, cells: Cells) -> Floats:
        """(P,) areas, weighted toward the borders that a cell's users cross more often than area explains."""
        counts = [
            (at, cells.number_of[name], count)
            for at, cell in enumerate(cells.listed)
            for name, count in (cell.handovers or {}).items()
            if name in cells.number_of
        ]
        if not counts:
            return self.area
        source, target, count = map(np.array, zip(*counts, strict=True))
        # Only cells with counters have counts, and a border is one between cells of a carrier.
        is_counted = np.isnan(cells.given("background_load", np.nan))
        count = count * (cells.carrier[source] == cells.carrier[target]) * is_counted[target]
        seen = csr_array((count, (source, target)), shape=(len(cells),) * 2)
        expected = csr_array(self.borders(self.area) * is_counted)
        best, second = self.servers.best, self.servers.second.clip(0)
        seen_share, expected_share = (
            each[best, second] / np.maximum(each.sum(axis=1), 1e-30)[best] for each in (seen, expected)
        )
        factor = ((seen_share + _SHARE_FLOOR) / (expected_share + _SHARE_FLOOR)) ** _HANDOVER_POWER
        return np.asarray(self.area * np.where(is_counted[second] & (seen.sum(axis=1) > 0)[best], factor, 1))
