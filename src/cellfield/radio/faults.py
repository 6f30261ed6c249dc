"""A scenario's outages and faults, as what they do to each cell during each span."""

from collections import defaultdict

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError, nearest_choice
from cellfield.radio.channel.links import Channel
from cellfield.radio.layout import Cells, site_names
from cellfield.radio.scenario import Scenario
from cellfield.radio.settings.sections import Fault, Window
from cellfield.radio.traffic.spans import Spans
from cellfield.radio.traffic.user_points import outdoor_places, place_m
from cellfield.radio.units import watts

# When, on which cells, and how much: one number for them all, or one for each.
_Effect = tuple[Window, Ints, Floats | float]


class Faults:
    """Each method gives an array of T spans × N cells. Faults that overlap combine."""

    def __init__(self, scenario: Scenario, cells: Cells, channel: Channel) -> None:
        self._n_cells = len(cells)
        self._antennas: list[_Effect] = [(o, cells.numbers(o.cells, "outages"), 0) for o in scenario.outages]
        self._handovers: list[_Effect] = []
        self._sources: list[_Effect] = []
        self._backhauls: list[tuple[Window, Ints, float]] = []
        sites, members = site_names(cells) if scenario.faults else [], defaultdict(list)
        for cell, site in enumerate(sites):
            members[site].append(cell)
        for fault in scenario.faults:
            named = set(cells.numbers(fault.cells, "faults").tolist())
            for site in fault.sites:
                if site not in members:
                    raise InputError(f'faults: there is no site "{site}". {nearest_choice(site, members)}')
                named.update(members[site])
            hit = np.array(sorted(named), dtype=np.int64)
            if fault.antenna_loss_db is not None:
                self._antennas.append((fault, hit, 10 ** (-fault.antenna_loss_db / 10)))
            elif fault.handover_failure_share is not None:
                self._handovers.append((fault, hit, 1 - fault.handover_failure_share))
            elif fault.backhaul_mbps is not None:
                for site in sorted({sites[cell] for cell in hit}):
                    self._backhauls.append((fault, np.array(members[site]), fault.backhaul_mbps))
            elif fault.uplink_source_dbm is not None:
                gains = _source_gains(scenario, cells, channel, fault, hit)
                heard = np.flatnonzero(gains)
                self._sources.append((fault, heard, watts(fault.uplink_source_dbm) * gains[heard]))

    def antenna_gain(self, spans: Spans) -> Floats:
        """The share of its signals that each antenna passes, in both directions. It is 0 in an outage."""
        return self._combined(spans, self._antennas, np.multiply)

    def handover_success(self, spans: Spans) -> Floats:
        """The share of the handovers out of each cell that no fault spoils."""
        return self._combined(spans, self._handovers, np.multiply)

    def outside_w(self, spans: Spans) -> Floats:
        """The power of outside sources over the whole band, as a sound antenna receives it."""
        return self._combined(spans, self._sources, np.add)

    def backhaul(self, spans: Spans, served_mbps: Floats) -> tuple[Floats, Floats]:
        """The share of the radio's `served_mbps` that the backhaul carries, and the Mbit/s left over."""
        carried, spare_mbps = np.ones(served_mbps.shape), np.full(served_mbps.shape, np.inf)
        for window, site, limit_mbps in self._backhauls:
            at = np.ix_(np.flatnonzero(spans.during(window)), site)
            asked_mbps = served_mbps[at].sum(axis=1, keepdims=True)
            carried[at] = np.minimum(carried[at], limit_mbps / np.maximum(asked_mbps, limit_mbps))
            spare_mbps[at] = np.minimum(spare_mbps[at], np.maximum(limit_mbps - asked_mbps, 0))
        return carried, spare_mbps

    def _combined(self, spans: Spans, effects: list[_Effect], combine: np.ufunc) -> Floats:
        values = np.full((len(spans), self._n_cells), float(combine.identity))
        for window, cells, size in effects:
            at = np.ix_(np.flatnonzero(spans.during(window)), cells)
            values[at] = combine(values[at], size)
        return values


def _source_gains(scenario: Scenario, cells: Cells, channel: Channel, fault: Fault, named: Ints) -> Floats:
    """(N,) the gain from an outside source to each cell that hears its place, on every carrier."""
    source_m = place_m(scenario, cells, (fault.x_m, fault.y_m), named, "faults")[None]
    places = outdoor_places(scenario, source_m)
    gains, instant = np.zeros(len(cells)), np.zeros(1, dtype=np.int64)
    for carrier in np.unique(cells.carrier):
        site = cells.nearest_site(carrier, source_m)
        # With no power, no cell is a server, and so all the gains stay in `other_gain`.
        links = channel.link(places, site, instant, np.zeros((1, len(cells))), None)
        heard = links.heard[links.zone[0]]
        gains[heard[heard >= 0]] = links.other_gain[0, heard >= 0, 0]
    return gains
