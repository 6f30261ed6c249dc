"""A scenario built into arrays: all of it that does not depend on a run's seed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError
from cellfield.radio.carrier_choice import Placements, placements
from cellfield.radio.changes import changed_cells
from cellfield.radio.channel.links import Links
from cellfield.radio.channel.propagation import range_notes
from cellfield.radio.draws import Keys, Purpose, branch, uniform
from cellfield.radio.faults import Faults
from cellfield.radio.scenario import Scenario
from cellfield.radio.servers import Radio, Servers
from cellfield.radio.solvers.lte import LteCells
from cellfield.radio.traffic.demand import Demand
from cellfield.radio.traffic.spans import Spans
from cellfield.radio.traffic.traffic_map import TrafficMap

# An instant's gains take 4 bytes a link, and each thread holds one instant at least.
MAX_LINKS = 1_000_000_000
_USER_OVERHEAD_LINKS = 30  # What a user costs apart from its links, counted in links.
# A border that takes less of a cell's area than this does not make a neighbour.
_MIN_BORDER_SHARE = 0.04


class Attached(NamedTuple):
    """The mean mode's `links` at some (N,) powers. Each slot stands for a `share` of one user `point`."""

    power_w: Floats
    links: Links
    point: Ints
    share: Floats


class Deployment:
    """A scenario's `cells` and `channel` after its changes, its `faults`, user `points` and `demand`.

    Attributes:
        traffic_map: where the users are, which follows from the base network alone.
        radio: the cells with their channel.
        noise_w: (N,) that of a user of each cell.
        uplink_coupling: (N, N) sparse. What a cell receives from the users of another, over what that does.
        links_per_instant: about how many links between a user and a cell an instant has, to size blocks.
        notes: sentences on what was assumed.
    """

    def __init__(self, scenario: Scenario, traffic_map: TrafficMap | None = None) -> None:
        """A `traffic_map` saves making it again, if the scenario differs only in traffic or by changes."""
        self.scenario, self.notes = scenario, list[str]()
        self.traffic_map = base_map = traffic_map or TrafficMap(scenario)
        base = self.radio = base_map.radio.with_traffic_of(scenario) if traffic_map else base_map.radio
        if scenario.layout.changes:
            self.radio = Radio(scenario, changed_cells(scenario, base.cells, self.notes))
        self.cells, self.channel, self.noise_w = self.radio.cells, self.radio.channel, self.radio.noise_w
        self.points = base_map.points
        self.faults = Faults(scenario, self.cells, self.channel)
        self.demand = Demand(scenario, base.cells, base_map)
        self.lte_cells = LteCells(
            self.cells.bandwidth_mhz / scenario.lte.bandwidth_mhz,
            self.cells.given("rate_factor", 1),
            self.cells.given("background_load", 0),
        )
        self._placements = placements(base_map, self.radio, self.cells.power_w)
        n_users = len(self._placements.point) if scenario.mode == "mean" else self.demand.peak_users
        links_per_user = self.channel.heard_cells.heard.shape[1] + _USER_OVERHEAD_LINKS
        self.links_per_instant = (n_users + len(self.cells)) * links_per_user
        if self.links_per_instant > MAX_LINKS:
            setting = "points_per_cell" if scenario.mode == "mean" else "users_per_cell"
            raise InputError(
                f"An instant would have {self.links_per_instant:,.0f} links, and the limit is {MAX_LINKS:,}. "
                f"Lower traffic.{setting} or layout.heard_cells."
            )
        for mhz in np.unique(self.cells.frequency_mhz).tolist():
            at_frequency = scenario.propagation.model_copy(update={"frequency_mhz": mhz})
            found = range_notes(at_frequency, self.cells.height_m, scenario.traffic.min_distance_m)
            self.notes += [note for note in found if note not in self.notes]
        if idle := [self.cells.names[cell] for cell in np.flatnonzero(self.demand.serves_nowhere)]:
            self.notes.append(
                f'{len(idle):,} of the cells, such as "{idle[0]}", are the best server nowhere, and '
                "got no traffic of their own."
            )

    def power_w(self, spans: Spans) -> Floats:
        """(T, N) each cell's full power after its antenna's loss, and 0 during its outages."""
        return self.cells.power_w * self.faults.antenna_gain(spans)

    def draw_sites(self, point: Ints, keys: Keys) -> Ints:
        """(U,) a site near each drawn user, on the carrier that the user has after the changes."""
        if not self.scenario.layout.changes:
            return self.points.site[point]
        level = point + uniform(branch(keys, Purpose.PLACES))
        return self._placements.site[np.searchsorted(self._cumulative_shares[:-1], level)]

    def attached(self, power_w: Floats) -> Attached:
        """Every user point's links, on each carrier that it uses, given the cells' (N,) powers."""
        if (power_w == self.cells.power_w).all():
            return self._usually_attached
        return self._attach(placements(self.traffic_map, self.radio, power_w), power_w)

    @cached_property
    def _cumulative_shares(self) -> Floats:
        return np.cumsum(self._placements.share)

    @cached_property
    def _usually_attached(self) -> Attached:
        return self._attach(self._placements, self.cells.power_w)

    def _attach(self, placed: Placements, power_w: Floats) -> Attached:
        links = self.radio.link(placed.of(self.points), power_w)
        return Attached(power_w, links, placed.point[links.user], placed.share[links.user])

    @cached_property
    def _borders(self) -> tuple[Servers, Floats]:
        """The servers of the points that have two, and each point's share of its source's users."""
        placed, servers = self._placements, self.traffic_map.servers
        if self.scenario.layout.changes:
            servers = self.radio.servers(placed.of(self.points), self.cells.power_w)
        kept = (servers.second >= 0) & (self.points.layer[placed.point] == 0)
        shares = self.demand.share[placed.point] * placed.share
        return Servers(*(each[kept] for each in servers)), shares[kept]

    @cached_property
    def uplink_coupling(self) -> csr_array:
        """Only the second-best cell hears a user."""
        servers, share = self._borders
        ratio = servers.second_gain / servers.best_gain
        return csr_array((share * ratio, (servers.second, servers.best)), shape=(len(self.cells),) * 2)

    def neighbours(self) -> Ints:
        """(E, 2) pairs of cells of which one is second best in a fair share of the other's area."""
        (servers, share), n_cells = self._borders, len(self.cells)
        pairs, pair = np.unique(servers.best * n_cells + servers.second, return_inverse=True)
        pairs = pairs[np.bincount(pair, share) >= _MIN_BORDER_SHARE]
        return np.unique(np.sort(np.column_stack(np.divmod(pairs, n_cells)), axis=1), axis=0)
