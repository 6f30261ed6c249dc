"""Alarms from the KPIs' values, and the cause of every alarm.

Each cause has a threshold of its own, since real KPIs are wilder in some ways than in others. Faults are then
taken greedily, outages first. Each explains what its neighbours show, so cells that only take its load are
not named.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.kpi_roles import usual_limit
from cellfield.expectation.expectation import Expectation, Expected, Readings, usual_shifts
from cellfield.expectation.scales import LOAD
from cellfield.model.subgraphs import components, widen
from cellfield.monitoring.absences import SILENT
from cellfield.monitoring.kinds import ABSENCES, CERTAIN, Detection, Evidence
from cellfield.monitoring.kpi_scan import CELL, IMPOSSIBLE, SITE, SITE_CHANCE, KpiScan, KpiWindows
from cellfield.monitoring.memory import Memory
from cellfield.monitoring.snapshots import Snapshots
from cellfield.monitoring.thresholds import Thresholds

# A likelihood ratio passes e^s less often than e^-s, which is the least chance that a `Tail` will give.
_OFFSET = 3.8
# Log likelihood ratios: for a cell to join an adjacent fault, and to name the cause of another test's alarm.
_TO_JOIN, _TO_NAME = 4.0, 4.0
# A fault's neighbours get other loads, and so another mix of users. That cannot explain these causes.
_NOT_FROM_LOAD = ("outage", "interference", "transport")
# But an outage's users are far from the cells that take them, and so raise uplink interference by up to this.
_KNOCK_ON_DB = 5.0
# A cell's users are leaving if its load is this many spreads below the usual.
_USERS_LEAVING = 2.0
_MOST_ROUNDS = 4
_SURELY_A_FAULT = 1e-5  # as a p-value
# A shift is the whole network's if this share of cells have it.
_NETWORK_WIDE = 0.8


@dataclass(frozen=True, eq=False)
class KpiRow:
    """One snapshot of a batch, with (K, N) residuals in units of their spreads."""

    readings: Readings
    expected: Expected
    residuals: Floats
    is_down: Bools  # (N,) and not by habit
    row: int

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        """This snapshot's part of one of the batch's arrays."""
        return values[..., self.row, :]


class KpiTest:
    """Takes snapshots in order of time, and updates the KPIs' part of `memory`."""

    def __init__(
        self, expectation: Expectation, scan: KpiScan, thresholds: Thresholds, memory: Memory
    ) -> None:
        self._expectation, self._scan, self._thresholds, self._memory = expectation, scan, thresholds, memory
        self._network, self._has_load = scan.network, LOAD in expectation.names
        self._causes = np.array([each.cause for each in scan.signatures])
        self._lanes = {
            cause: self._causes == cause for cause in dict.fromkeys(self._causes.tolist()) if cause
        }
        # Where noise lingers, a second odd snapshot is mostly the first one again, and adds little evidence.
        self._independence = np.ones(scan.width, np.float32)
        lingering = expectation.noise.slow_share * expectation.noise.persistence
        for lane, signature in enumerate(scan.signatures):
            if signature.kpi in expectation.names:
                self._independence[lane] -= lingering[expectation.names.index(signature.kpi)]
        self._limits = np.full(len(scan.signatures), np.inf, np.float32)
        for cause, lanes in self._lanes.items():
            self._limits[lanes] = thresholds.limit(f"kpi.{cause}") - _OFFSET

    def rows(self, slab: Snapshots) -> Iterator[KpiRow]:
        """What is expected of each snapshot. That needs no memory, so it is worked out in batches."""
        for batch in slab.batches():
            readings = batch.readings(self._expectation, self._network.matrix)
            expected = self._expectation.expect(readings)
            residuals = (expected.values - expected.levels) / expected.spreads
            if self._has_load:
                residuals[0, self._expectation.habits.on_demand & (residuals[0] < 0)] = np.nan
            is_down = readings.is_down
            if is_down.any():
                is_down = is_down & ~self._expectation.habits.usually_down(
                    readings.week_hours, readings.on_holiday
                )
            for row in range(len(readings.ticks)):
                yield KpiRow(readings, expected, residuals[:, row].copy(), is_down[row], row)

    def test(
        self,
        statistics: dict[str, float],
        now: KpiRow,
        periods: float,
        others: list[Detection],
        retired: Bools,
        off_for_work: Bools,
    ) -> tuple[list[Detection], Floats]:
        """This snapshot's alarms, and (N, S) the log likelihood ratios of the signatures that are faults.

        The alarms that `others` of the tests raised are merged in, or given causes.
        """
        memory, noise = self._memory, self._expectation.noise
        innovations, gains = noise.predict(memory.levels, now.residuals, periods)
        latest = self._scan.log_ratios(innovations, gains / now.of(now.expected.spreads))
        latest[:, 0] = self._silence_ratios(now, innovations, retired)
        if periods >= 1.5:
            memory.carried[:] = -1
        pairs = self._scan.with_earlier(latest, memory.carried, self._independence)
        ratios = self._scan.unpaired(pairs)

        excused = now.of(now.readings.excused)
        is_down = now.is_down & ~retired & ~excused
        found = [Detection("kpi", cells, CERTAIN, "outage") for cells in components(self._network, is_down)]
        for other in others:
            if other.cause == "outage":
                found = self._with_outage(found, other)
            elif other.cause == "counters":
                found.append(self._missing_or_out(other, ratios[0]))
        # Only the alarms on states still need the ratios as they are.
        pairs = pairs.copy() if others else pairs
        explained, unexplained = np.zeros(self._network.n_nodes, bool), self._scan.unpaired(pairs)
        # The neighbours of planned work take its load, as they do an outage's.
        work = [Detection("kpi", np.flatnonzero(off_for_work), 1, "outage")] if off_for_work.any() else []
        for detection in (*found, *work):
            explained |= self._explain(detection, unexplained, now)
        if wide := self._network_wide(statistics, now):
            found.append(wide)
            explained[:], unexplained[..., 1:] = True, IMPOSSIBLE
        found = self._local_alarms(statistics, now, found, pairs, explained)
        for other in others:
            if other.cause == "unknown":
                found = self._with_congestion(found, other, ratios[1])

        # The filter must not follow a fault. But an alarm that may be chance would then outlast its cause.
        for detection in found:
            explained[detection.cells] = detection.p_value < _SURELY_A_FAULT
        noise.update(memory.levels, now.residuals, ~explained)
        found = [each._replace(evidence=self._evidence(now, each)) for each in found]
        return found, latest[:, : len(self._causes)]

    def _mask(self, cells: Ints) -> Bools:
        mask = np.zeros(self._network.n_nodes, bool)
        mask[cells] = True
        return mask

    def _widened(self, region: Bools) -> Bools:
        return widen(self._network, region, 1)

    def _silence_ratios(self, now: KpiRow, innovations: Floats, retired: Bools) -> Floats:
        """(N,) for having no traffic: the surprise of the load under its own Student-t law."""
        if not self._has_load:
            return np.full(self._network.n_nodes, IMPOSSIBLE)
        usual = self._expectation.scales[0].inverse(now.of(now.expected.levels)[0])
        silent = np.flatnonzero((now.of(np.asarray(now.readings.loads)) <= SILENT * usual) & ~retired)
        freedom, drop = self._expectation.noise.freedom[0], np.fmin(innovations[0, silent], 0)
        ratios = np.full(len(usual), -8, np.float32)
        ratios[silent] = (freedom + 1) / 2 * np.log1p(drop**2 / freedom) - 1
        return ratios

    def _network_wide(self, statistics: dict[str, float], now: KpiRow) -> Detection | None:
        """The network's own shift, tested as if it were one cell's. Its load is what it is."""
        expectation, shifts = self._expectation, now.expected.shifts[:, now.row]
        gains = 1 / expectation.shift_sd[:, None]
        innovations = (shifts[:, None] * gains).astype(np.float32)
        innovations[: self._has_load] = np.nan
        ratios = self._scan.log_ratios(innovations, gains)[0]
        lanes = [lane for lane, each in enumerate(self._scan.signatures) if each.kpi != LOAD]
        if not lanes:
            return None
        lane = max(lanes, key=lambda lane: ratios[lane])
        statistics["kpi.network"] = float(ratios[lane])
        if not (p_value := self._thresholds.alarm("kpi.network", statistics["kpi.network"])):
            return None
        kpi = expectation.names.index(self._scan.signatures[lane].kpi)
        own = (
            now.residuals[kpi]
            + np.float32(np.sign(shifts[kpi]) * 3 * expectation.shift_sd[kpi])
            / now.of(now.expected.spreads)[kpi]
        )
        has_it = own * shifts[kpi] > 0
        if has_it.sum() < _NETWORK_WIDE * np.isfinite(own).sum():
            return None
        return Detection("network", np.flatnonzero(has_it), p_value, str(self._causes[lane]))

    def _local_alarms(
        self,
        statistics: dict[str, float],
        now: KpiRow,
        found: list[Detection],
        pairs: Floats,
        explained: Bools,
    ) -> list[Detection]:
        """Add faults, the likeliest first. One that is near another waits for a scan without that other."""
        ratios = self._scan.unpaired(pairs)
        for round_number in range(_MOST_ROUNDS):
            windows = self._scan.windows(pairs, self._limits)
            for cause, lanes in self._lanes.items() if not round_number else ():
                statistics[f"kpi.{cause}"] = float(windows.highest[lanes].max()) + _OFFSET
            if not len(centres := windows.centres):
                break
            evidence = windows.evidence.copy()
            # No traffic at all is an outage, whatever else would fit.
            evidence[:, 0] -= (
                IMPOSSIBLE * (ratios[0, centres, 0] > 0) * (evidence[:, 0] > evidence.max(axis=1) - 6)
            )
            touched = np.zeros_like(explained)
            for at in np.argsort(-evidence.max(axis=1), kind="stable"):
                if touched[centres[at]]:
                    continue
                lane = self._likeliest(evidence[at], ratios[1], centres[at])
                detection = self._locate(windows, ratios, at, lane)
                found = (
                    self._with_outage(found, detection)
                    if detection.cause == "outage"
                    else [*found, detection]
                )
                reached = self._explain(detection, ratios, now)
                explained |= reached
                touched |= self._widened(reached) | np.isin(
                    self._scan.sites, self._scan.sites[detection.cells]
                )
        return found

    def _likeliest(self, evidence: Floats, ratios: Floats, centre: int) -> int:
        """A centre's best signature. What slows all of a site's cells is transport, if nothing else fits."""
        lane, site = int(evidence.argmax()), self._scan.sites == self._scan.sites[centre]
        if self._causes[lane] == "unknown" and site.sum() > 1:
            fits = (self._causes == "transport") & (ratios[site].min(axis=0) > _TO_NAME)
            if np.any(fits & (evidence >= self._limits)):
                return int(np.where(fits, evidence, -np.inf).argmax())
        return lane

    def _locate(self, windows: KpiWindows, ratios: Floats, at: int, lane: int) -> Detection:
        """The cells of a window that are probably affected, and adjacent ones that clearly are."""
        centre, kind = windows.centres[at], windows.kinds[at, lane]
        own, sites = ratios[int(windows.began_earlier[at, lane]), :, lane], self._scan.sites
        named = np.arange(len(own)) == centre
        if kind != CELL:
            window = sites == sites[centre] if kind == SITE else self._widened(named)
            chance = SITE_CHANCE if kind == SITE else self._scan.neighbour_chance
            named = window & (
                (own > np.log((1 - chance) / chance)) | (named & (own > 0)) | (own == own[window].max())
            )
        while (grown := named | (self._widened(named) & (own > _TO_JOIN))).sum() > named.sum():
            named = grown
        cells = np.flatnonzero(named)
        p_value = min(
            self._thresholds.p_value(f"kpi.{cause}", float(windows.evidence[at, lanes].max()) + _OFFSET)
            for cause, lanes in self._lanes.items()
        )
        return Detection(
            "kpi", cells[np.argsort(-own[cells], kind="stable")], p_value, str(self._causes[lane])
        )

    def _explain(self, detection: Detection, ratios: Floats, now: KpiRow) -> Bools:
        """Take out of `ratios` what a fault explains, and return (N,) the cells that it disturbs."""
        own = self._mask(detection.cells)
        near = self._widened(own)
        ratios[:, own] = np.minimum(ratios[:, own], -1)
        if detection.cause == "counters":
            return own
        if detection.cause == "outage" and self._has_load:
            near = self._widened(near) | self._taking_lost_load(own, now)
        if detection.cause in ("outage", "demand") and self._has_load:
            near |= self._taking_interference(own, detection.cause == "outage", ratios, now)
        is_load_fault = detection.cause in ("outage", "coverage", "demand")
        lanes = ~np.isin(self._causes, _NOT_FROM_LOAD) if is_load_fault else self._causes == detection.cause
        ratios[:, near] = np.where(lanes, np.minimum(ratios[:, near], 0), ratios[:, near])
        if detection.cause == "outage" and "interference" in self._lanes:
            kpi = self._expectation.names.index("interference")
            rise_db = now.of(now.expected.values)[kpi] - now.of(now.expected.levels)[kpi]
            slight = np.ix_((0, 1), near & (rise_db < _KNOCK_ON_DB), self._lanes["interference"])
            ratios[slight] = np.minimum(ratios[slight], 0)
        return near if is_load_fault else own

    def _taking_lost_load(self, lost: Bools, now: KpiRow) -> Bools:
        """(N,) where only sites are known, the cells that gained most, as far as the lost load explains."""
        if not self._network.within_site.all():
            return lost
        usual = self._expectation.scales[0].inverse(now.of(now.expected.levels)[0])
        gains = np.nan_to_num(now.of(np.asarray(now.readings.loads)) - usual)
        order = np.argsort(-np.nan_to_num(now.residuals[0]), kind="stable")[: 6 * lost.sum()]
        taking = np.zeros_like(lost)
        taking[order[np.cumsum(gains[order]) <= -2 * gains[lost].sum()]] = True
        return taking

    def _taking_interference(self, fault: Bools, is_outage: bool, ratios: Floats, now: KpiRow) -> Bools:
        """(N,) where only sites are known, the cells whose signal is worse although their users stay.

        Load that moves interferes with the cells around it, which looks like a loss of coverage. Any cell may
        be one of those, unless it gained more than half of the load that the fault moved.
        """
        taking = np.zeros_like(fault)
        if "coverage" not in self._lanes or not self._network.within_site.all():
            return taking
        usual = self._expectation.scales[0].inverse(now.of(now.expected.levels)[0])
        gains = np.nan_to_num(now.of(np.asarray(now.readings.loads)) - usual)
        worse = ratios[..., self._lanes["coverage"]].max(axis=(0, 2))
        may_be_beside = (now.residuals[0] > -_USERS_LEAVING) & (2 * gains < abs(gains[fault].sum()))
        # A cell that is busier rather than worse is left to the scan, since it may be part of a crowd.
        busier = ratios[..., self._causes == "demand"].max(axis=(0, 2), initial=0)
        is_worse = worse > busier
        if is_outage and "cqi" in (names := self._expectation.names):
            # More PRBs for no more users, at a lower CQI, are not a crowd's.
            is_worse |= (busier > 0) & (now.residuals[names.index("cqi")] < -1) & (now.residuals[0] < 2)
        cells = np.flatnonzero(may_be_beside & is_worse)
        taking[cells[np.argsort(-worse[cells], kind="stable")[: 6 * fault.sum()]]] = True
        return taking

    def _with_outage(self, found: list[Detection], new: Detection) -> list[Detection]:
        """Several tests may see one outage. Those that touch become one."""
        near = self._widened(self._mask(new.cells))
        same = [each for each in found if each.cause == "outage" and near[each.cells].any()]
        cells = np.unique(np.concatenate([each.cells for each in (*same, new)]))
        kind = "sleeping" if any(each.kind == "sleeping" for each in (*same, new)) else new.kind
        merged = Detection(kind, cells, min(each.p_value for each in (*same, new)), "outage")
        return [*(each for each in found if not any(each is one for one in same)), merged]

    def _missing_or_out(self, missing: Detection, ratios: Floats) -> Detection:
        """Cells without counters are out if their neighbours take load."""
        own = self._mask(missing.cells)
        taking = ratios[self._widened(own) & ~own, 1]
        evidence = np.logaddexp(taking + np.log(0.4), np.log(0.6)).sum()
        return missing._replace(cause="outage") if evidence > 2 * _TO_NAME else missing

    def _with_congestion(self, found: list[Detection], bad: Detection, ratios: Floats) -> list[Detection]:
        """An alarm on states joins the fault that most of its cells are in or beside, or gets a cause.

        Failing that, it joins an outage that it touches, whose knock-on reaches one edge further.
        """
        if bad.kind == "network" and len(bad.cells) > self._network.n_nodes / 2:
            # No local fault explains most of the network. Those found are parts of this one.
            found = [each for each in found if each.kind == "network" or each.cause in ABSENCES]
        reaches = [(number, self._widened(self._mask(each.cells))) for number, each in enumerate(found)]
        reaches += [
            (number, self._widened(near))
            for number, near in reaches
            if found[number].cause == "outage" and near[bad.cells].any()
        ]
        for number, near in reaches:
            each = found[number]
            if each.cause != "counters" and near[bad.cells].mean() >= 0.5:
                takes_kind = each.kind == "kpi" and each.cause != "outage" and bad.kind == "regional"
                merged = each._replace(
                    kind=bad.kind if takes_kind else each.kind, p_value=min(each.p_value, bad.p_value)
                )
                return [*found[:number], merged, *found[number + 1 :]]
        evidence = np.logaddexp(ratios[bad.cells], 0).sum(axis=0) - len(bad.cells) * np.log(2)
        evidence[np.isin(self._causes, ("", "outage"))] = IMPOSSIBLE
        return [
            *found,
            bad._replace(cause=str(self._causes[evidence.argmax()])) if evidence.max() > _TO_NAME else bad,
        ]

    def _evidence(self, now: KpiRow, detection: Detection) -> tuple[Evidence, ...]:
        """Each KPI's mean over the named cells against its usual one. The load is their total."""
        expected, cells, shift_sd, found = now.expected, detection.cells, self._expectation.shift_sd, []
        if "availability" in now.readings.kpis:
            shares = now.of(now.readings.kpis["availability"])[cells]
            if detection.cause == "outage" and not np.isnan(shares).all():
                is_lost = bool(np.any(shares < usual_limit("availability", 1.0)))
                found.append(Evidence("availability", float(np.nanmean(shares)), 1.0, is_lost))
        for kpi, scale in enumerate(self._expectation.scales):
            values, levels = now.of(expected.values)[kpi, cells], now.of(expected.levels)[kpi, cells]
            known = ~np.isnan(values)
            if scale.name == LOAD:
                loads = now.of(np.asarray(now.readings.loads))[cells]
                value, usual = np.nansum(loads), scale.inverse(levels)[~np.isnan(loads)].sum()
                if np.isnan(loads).all():
                    continue
            elif not known.any():
                continue
            else:
                if detection.kind == "network":  # The usual part of the network's shift is in the levels.
                    levels = levels - usual_shifts(scale, expected.shifts[kpi], shift_sd[kpi])[now.row]
                value, usual = (scale.inverse(each[known]).mean() for each in (values, levels))
            scores = (values - levels)[known] / now.of(expected.spreads)[kpi, cells][known]
            # Many cells make a small shift certain, but not large.
            is_unusual = len(scores) and abs(scores.mean()) > max(2.5 / np.sqrt(len(scores)), 1.2)
            found.append(Evidence(scale.name, float(value), float(usual), bool(is_unusual)))
        return tuple(found)
