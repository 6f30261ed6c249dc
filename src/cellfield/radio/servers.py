"""A network's cells with their channel, and which of them serve some user points."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.radio.channel import shadowing
from cellfield.radio.channel.links import Channel, Links
from cellfield.radio.draws import Purpose, branch
from cellfield.radio.layout import Cells
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers.lte import noise_w
from cellfield.radio.traffic.user_points import UserPoints
from cellfield.radio.units import watts

_POINTS_AT_ONCE = 50_000
_ANY_GAP_DB = 200  # A handover window so wide that every point has a second cell.


class Servers(NamedTuple):
    """(P,) each point's best and second-best cell or -1, the gains to them, and the distance to the best."""

    best: Ints
    second: Ints
    best_gain: Floats
    second_gain: Floats
    distance_m: Floats


class Radio:
    """One state of a network: as it is, or after changes. `noise_w` (N,) is that of a user of each cell."""

    def __init__(self, scenario: Scenario, cells: Cells) -> None:
        self.scenario, self.cells, self.channel = scenario, cells, Channel(scenario, cells)
        self.noise_w = noise_w(scenario.lte) * cells.bandwidth_mhz / scenario.lte.bandwidth_mhz
        if scenario.technology == "umts":
            self.noise_w = np.full(len(cells), watts(scenario.umts.user_noise_dbm))

    def with_traffic_of(self, scenario: Scenario) -> "Radio":
        """The same for a scenario whose cells differ only in their traffic and their fitted factors."""
        other = copy(self)
        other.scenario, other.cells = scenario, replace(self.cells, listed=scenario.layout.cells)
        return other

    def shadowing_maps(self, seed: int, instants: Ints) -> Ints:
        """The `maps` of `Channel.link`: new ones for each static drop, and otherwise the layout's."""
        if self.scenario.mode != "static":
            seed, instants = self.scenario.layout.seed, np.zeros_like(instants)
        return shadowing.offsets(branch(seed, Purpose.SHADOWING, instants), self.cells.mast_labels)

    def link(self, points: UserPoints, power_w: Floats, window_db: float = 0) -> Links:
        """The links of one user at each point. Shadowing counts only in the mean mode, where it is fixed."""
        maps = self.shadowing_maps(0, np.arange(1)) if self.scenario.mode == "mean" else None
        favoured = (points.favoured, points.favour) if (points.favoured >= 0).any() else None
        instant = np.zeros_like(points.site)
        return self.channel.link(
            points.places, points.site, instant, power_w[None], maps, window_db, favoured
        )

    def servers(self, points: UserPoints, power_w: Floats) -> Servers:
        """The two best cells of any number of points, given the cells' (N,) powers."""
        n_points = len(points.site)
        cells, values = np.empty((2, n_points), np.int64), np.empty((3, n_points), np.float32)
        for start in range(0, n_points, _POINTS_AT_ONCE):
            links = self.link(points[start : start + _POINTS_AT_ONCE], power_w, _ANY_GAP_DB)
            taken = links.user >= 0
            cells[:, start + links.user[taken]] = links.server[:, taken]
            values[:, start + links.user[taken]] = np.vstack([links.server_gain, links.distance_m])[:, taken]
        return Servers(*cells, *values)

    def is_covered(self, servers: Servers, power_w: Floats) -> Floats:
        """(P,) 1 where the best cell is strong enough for LTE, and else 0. UMTS decides that call by call."""
        least = 0 if self.scenario.technology == "umts" else self.scenario.lte.min_snr
        return (servers.best_gain * power_w[servers.best] > least * self.noise_w[servers.best]).astype(float)
