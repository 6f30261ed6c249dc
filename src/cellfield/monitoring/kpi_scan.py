"""The scan statistic on the KPIs' innovations: a likelihood ratio for each signature, place and duration.

In one cell, a signature's ratio is that of two multivariate Student-t laws: one shifted, with the shift's
size integrated out, and one not. The windows are a cell, a cell with its neighbours, and a site. A neighbour
is affected with some chance p, so it adds log(1 - p + p × ratio): the mixture scan of Xie and Siegmund
(2013). The S signatures lie along the lanes of SIMD vectors.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH, absolute, any_of, convert, load, store, where
from cellfield.core.simd_math import exp, log, log_add_exp, maximum, transpose
from cellfield.expectation.expectation import Expectation
from cellfield.model.sampling.lanes import empty_vectors, in_whole_vectors
from cellfield.monitoring.signatures import SILENCE, TAKING_LOAD, signatures_for
from cellfield.network.graph import Network

CELL, NEIGHBOURHOOD, SITE = range(3)
IMPOSSIBLE = -1e4
# A fault is expected to reach about two of a cell's neighbours, or nearly all of a site's cells.
_NEIGHBOURS_AFFECTED, _MOST_NEIGHBOUR_CHANCE, SITE_CHANCE = 2, 0.35, 0.95
_TAKING_LOAD = 1  # its place among the signatures


class KpiWindows(NamedTuple):
    """The C cells that are the centre of a window past its limit, and each one's best window by signature."""

    centres: Ints
    evidence: Floats  # (C, S) the log of its likelihood ratio times its prior
    kinds: Ints  # (C, S)
    began_earlier: Bools  # (C, S) whether the fault began before this snapshot
    highest: Floats  # (S,) the evidence's greatest value over all cells


class KpiScan:
    """Likelihood ratios for the `signatures` that an expectation's KPIs can show."""

    def __init__(self, expectation: Expectation, network: Network) -> None:
        self.network, self._noise = network, expectation.noise
        self.signatures = signatures_for(expectation, network)
        assert self.signatures[: _TAKING_LOAD + 1] == [SILENCE, TAKING_LOAD]
        self.width = width = -(-len(self.signatures) // WIDTH) * WIDTH
        names, n_groups = expectation.names, len(self._noise.freedom)
        self._shifts = np.zeros((len(names), width), np.float32)
        # By group: the variance of an effect's size, or 0 for none; and the logs of its chance and the rest.
        self._effects = np.zeros((3, n_groups, width), np.float32)
        # The log priors of the three windows, and whether the neighbours' gain counts.
        priors = np.empty((4, len(self.signatures)), np.float32)
        sites = np.full(network.n_nodes, -1) if network.sites is None else network.sites
        # A cell of no known site is a site of its own.
        self.sites: Ints = np.where(sites < 0, sites.max() + np.cumsum(sites < 0), sites)
        places = network.n_nodes, network.n_nodes, self.sites.max() + 1
        for lane, signature in enumerate(self.signatures):
            for effect in signature.effects:
                for kpi in (names.index(name) for name in effect.shifts if name in names):
                    self._shifts[kpi, lane] = effect.shifts[names[kpi]]
                    group = np.searchsorted(self._noise.firsts, kpi, "right") - 1
                    self._effects[:, group, lane] = effect.sd**2, _log(effect.chance), _log(1 - effect.chance)
            priors[:3, lane] = [_log(each) for each in np.divide(signature.weights, places) / 2]
            priors[3, lane] = signature.sheds_load
        self._priors = in_whole_vectors(np.tile(priors, 2))
        self.neighbour_chance = min(
            _NEIGHBOURS_AFFECTED / max(np.median(network.degrees), 1), _MOST_NEIGHBOUR_CHANCE
        )

    def log_ratios(self, innovations: Floats, gains: Floats) -> Floats:
        """(n, `width`) from what `Noise.predict` gives, with the gains divided by the residuals' spreads."""
        noise, n_cells = self._noise, innovations.shape[1]
        innovations, gains = in_whole_vectors(innovations.clip(-300, 300)), in_whole_vectors(gains)
        ratios = np.empty((gains.shape[1], self.width), np.float32)
        law = noise.firsts, noise.cholesky, noise.freedom
        _fill_log_ratios(innovations, gains, self._shifts, self._effects, *law, ratios)
        return ratios[:n_cells]

    def with_earlier(self, latest: Floats, carried: Floats, independence: Floats) -> Floats:
        """Pairs of log ratios: `latest` alone, and with the evidence `carried` from a fault's start.

        That counts as far as this snapshot bears it out, or an alarm would outlast its fault. It is then
        brought up to date. The pairs lie side by side in whole vectors, since memory limits the scan's speed.
        """
        n_cells, n_lanes = len(latest), self._priors.shape[1]
        pairs = empty_vectors(n_cells + 1, n_lanes // WIDTH).reshape(-1, n_lanes)
        _carry(latest, carried, independence, len(self.signatures), pairs)
        return pairs[:n_cells]

    def unpaired(self, pairs: NDArray[Any]) -> NDArray[Any]:
        """A (2, n, S) view of what `with_earlier` gives."""
        return (
            pairs[:, : 2 * len(self.signatures)].reshape(len(pairs), 2, len(self.signatures)).swapaxes(0, 1)
        )

    def windows(self, pairs: Floats, limits: Floats) -> KpiWindows:
        """From the log ratios of `with_earlier`, and (S,) the evidence that makes a centre worth listing."""
        n_cells, n_lanes = pairs.shape
        # Rows that are never written take no memory.
        centres, evidence, kinds = np.empty(n_cells, int), np.empty_like(pairs), np.empty_like(pairs, np.int8)
        highest = np.full((1, n_lanes), -np.inf, np.float32)
        graph = *self.network.adjacency[:2], self.sites, float(self.neighbour_chance)
        lanes = len(self.signatures), self._priors, in_whole_vectors(np.tile(limits, 2), np.inf)
        as_neighbour = empty_vectors(n_cells, n_lanes // WIDTH).reshape(pairs.shape)
        count = _fill_windows(pairs, *graph, *lanes, as_neighbour, centres, evidence, kinds, highest[0])
        (now, earlier), kinds = self.unpaired(evidence[:count]), self.unpaired(kinds[:count])
        best = np.maximum(now, earlier), np.where(earlier > now, kinds[1], kinds[0]), earlier > now
        return KpiWindows(centres[:count], *best, self.unpaired(highest).max(axis=(0, 1)))


def _log(chance: float) -> float:
    return float(np.log(chance)) if chance > 0 else IMPOSSIBLE


@kernel
def _fill_log_ratios(
    innovations: Floats,
    gains: Floats,
    shifts: Floats,
    effects: Floats,
    firsts: Ints,
    cholesky: Floats,
    freedom: Floats,
    ratios: Floats,
) -> None:
    """For whitened innovations e and shifts d, a fault's law has mean d and scale I + variance d d'."""
    zero, inverse = convert(0, np.float32), 1 / np.diag(cholesky)
    white, rows = np.empty((len(innovations), WIDTH), np.float32), np.empty((2, WIDTH, WIDTH), np.float32)
    white_shifts = np.empty_like(white)
    for cell in range(0, len(ratios), WIDTH):
        for first in range(0, ratios.shape[1], WIDTH):
            for row in range(WIDTH):
                store(rows, (0, row, 0), 0)
            for group in range(len(freedom)):
                count = ee = zero
                for kpi in range(firsts[group], firsts[group + 1]):
                    e = own = load(innovations, (kpi, cell))
                    for earlier in range(firsts[group], kpi):
                        e = e - cholesky[kpi, earlier] * load(white, (earlier, 0))
                    e, count = where(own == own, e * inverse[kpi], 0), where(own == own, count + 1, count)
                    store(white, (kpi, 0), e)
                    ee += e * e
                for signature in range(first, first + WIDTH):
                    if not effects[0, group, signature]:
                        continue
                    de = dd = zero
                    for kpi in range(firsts[group], firsts[group + 1]):
                        d, own = (
                            shifts[kpi, signature] * load(gains, (kpi, cell)),
                            load(innovations, (kpi, cell)),
                        )
                        for earlier in range(firsts[group], kpi):
                            d = d - cholesky[kpi, earlier] * load(white_shifts, (earlier, 0))
                        d = where(own == own, d * inverse[kpi], 0)
                        store(white_shifts, (kpi, 0), d)
                        de, dd = de + d * load(white, (kpi, 0)), dd + d * d
                    variance, nu, place = (
                        effects[0, group, signature],
                        freedom[group],
                        (0, signature - first, 0),
                    )
                    widening = 1 + variance * dd
                    # An improvement is no fault of negative size.
                    absorbed = where(de > 0, variance * (de - dd) * (de - dd) / widening, 0)
                    rest = maximum(ee - 2 * de + dd - absorbed, zero)
                    ratio = (nu + count) * 0.5 * log((nu + ee) / (nu + rest)) - 0.5 * log(widening)
                    if effects[1, group, signature] < 0:
                        absent = zero + effects[2, group, signature]
                        ratio = log_add_exp(ratio + effects[1, group, signature], absent)
                    store(rows, place, load(rows, place) + where(count > 0, ratio, 0))
            transpose(rows)  # From a lane for each cell to one for each signature.
            for row in range(WIDTH):
                store(ratios, (cell + row, first), load(rows, (0, row, 0)))


@kernel
def _carry(latest: Floats, carried: Floats, independence: Floats, n_signatures: int, pairs: Floats) -> None:
    """A vector may spill into the row after, which is written next. So `pairs` has a spare row."""
    for cell in range(len(latest)):
        store(pairs, (cell, pairs.shape[1] - WIDTH), 0)
        for lane in range(0, latest.shape[1], WIDTH):
            store(pairs, (cell, lane), load(latest, (cell, lane)))
        for lane in range(0, latest.shape[1], WIDTH):
            own, earlier = load(latest, (cell, lane)), load(carried, (cell, lane))
            most = load(independence, (lane,)) * where(own > 0, 2 * own + 1, 1)
            both = own + where(earlier < most, earlier, most)
            store(pairs, (cell, n_signatures + lane), both)
            store(carried, (cell, lane), maximum(own, both - 1))


@kernel
def _fill_windows(
    pairs: Floats,
    starts: Ints,
    neighbours: Ints,
    sites: Ints,
    chance: float,
    n_signatures: int,
    priors: Floats,
    limits: Floats,
    as_neighbour: Floats,
    centres: Ints,
    evidence: Floats,
    kinds: Ints,
    highest: Floats,
) -> int:
    """Returns the number of `centres`, which is that of the rows of `evidence` and `kinds`."""
    n_cells, n_lanes = pairs.shape
    by_site = np.zeros((sites.max() + 1, n_lanes), np.float32)
    for lane in range(0, n_lanes, WIDTH):
        for cell in range(n_cells):
            # log(1 - p + p e^x), with the larger of e^x and 1 taken out
            own, site = load(pairs, (cell, lane)), (sites[cell], lane)
            lesser, larger = exp(0 - absolute(own)), where(own > 0, own, 0)
            affected, spared = where(own > 0, 1, lesser), where(own > 0, lesser, 1)
            store(as_neighbour, (cell, lane), larger + log(chance * affected + (1 - chance) * spared))
            in_site = larger + log(SITE_CHANCE * affected + (1 - SITE_CHANCE) * spared)
            store(by_site, site, load(by_site, site) + in_site)
    count, around, lanes = 0, np.empty(n_lanes, np.float32), np.arange(n_lanes).astype(np.float32)
    zero = convert(0, np.float32)
    for cell in range(n_cells):
        for lane in range(0, n_lanes, WIDTH):
            summed = zero
            for entry in range(starts[cell], starts[cell + 1]):
                summed += load(as_neighbour, (np.uint32(neighbours[entry]), lane))
            store(around, (lane,), summed)
        is_listed = False
        for lane in range(0, n_lanes, WIDTH):
            own, is_now = load(pairs, (cell, lane)), load(lanes, (lane,)) < n_signatures
            gain = where(is_now, zero + around[_TAKING_LOAD], around[n_signatures + _TAKING_LOAD])
            # The neighbours' gain supports a cell's own loss, and cannot stand in for it.
            support = load(priors, (3, lane)) * where(own < gain, where(own > 0, own, 0), gain)
            best, chosen = convert(-np.inf, np.float32), convert(0, np.int8)
            for kind, ratio in enumerate(
                (own + support, own + load(around, (lane,)), load(by_site, (sites[cell], lane)))
            ):
                candidate = ratio + load(priors, (kind, lane))
                best, chosen = maximum(candidate, best), where(candidate > best, kind, chosen)
            store(evidence, (count, lane), best)
            store(kinds, (count, lane), chosen)
            store(highest, (lane,), maximum(best, load(highest, (lane,))))
            is_listed |= any_of(best > load(limits, (lane,)))
        centres[count] = cell
        count += is_listed
    return count
