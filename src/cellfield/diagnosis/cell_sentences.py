"""The evidence of the worst-cell list, in words."""

import math

import numpy as np

from cellfield.core.arrays import Floats
from cellfield.core.kpi_roles import kpi_text, kpi_title
from cellfield.core.wording import counted
from cellfield.diagnosis.kpi_history import KpiHistory, typical_of
from cellfield.diagnosis.poor_snapshots import Judge, Outages, PoorSnapshots, is_past

# The KPIs that show each cause. Any other is told too, if it is past its limit.
_EVIDENCE = {
    "counters": ("prb", "throughput"),
    "interference": ("interference",),
    "coverage": ("cqi", "distance", "throughput"),
    "mobility": ("handover",),
    "demand": ("prb", "throughput", "cqi"),
    "transport": ("throughput", "prb", "cqi"),
    "unknown": (),
}
_REMARKS = {
    "counters": " Its values never change.",
    "transport": " The site's other cells are slow too, and the radio does not explain it.",
}


class CellSentences:
    """`own` are those of `every` poor snapshot that fit the cell's cause.

    The others are mentioned if they make up the `notable_share` of all snapshots.
    """

    def __init__(
        self,
        history: KpiHistory,
        judge: Judge,
        outages: Outages,
        every: PoorSnapshots,
        own: PoorSnapshots,
        unit: str,
        notable_share: float,
    ) -> None:
        # Lists, since a large network has many sentences and NumPy is slow on single numbers.
        self._n_down, self._hours_down = outages.down.count.tolist(), outages.hours_down.sum(axis=0).tolist()
        self._n_poor, self._n_own, self._unit = every.poor.count.tolist(), own.poor.count.tolist(), unit
        self._fewest_notable = notable_share * len(history.times)
        # A KPI with one value everywhere measures nothing.
        kpis = {
            role: values
            for role, values in own.when_poor.items()
            if role != "availability" and not np.allclose(*_range(judge.overview.kpis[role]), rtol=1e-6)
        }
        self._kpis = {role: values.tolist() for role, values in kpis.items()}
        self._is_past = {
            role: is_past(role, values, judge.limits.get(role, np.nan)).tolist()
            for role, values in kpis.items()
        }
        self._typical = {role: kpi_text(role, judge.overview.typical[role], False) for role in kpis}
        self._has_loads, self._is_busy = history.loads is not None, own.is_poor_when_busy
        self._poor_load, self._mean_load = own.poor_load.tolist(), own.mean_load.tolist()
        self._typical_load = typical_of(own.mean_load)

    def of(self, cell: int, cause: str, count: str) -> str:
        """`count` is in how many snapshots the cause showed, in words."""
        n_down, n_other = self._n_down[cell], self._n_poor[cell] - self._n_own[cell] * (cause != "outage")
        others = [f"down in {counted(n_down, self._unit)}"] * bool(n_down and cause != "outage")
        is_notable = n_other >= self._fewest_notable
        others += [f"poor in another way in {counted(n_other, self._unit)}"] * bool(is_notable)
        also = f" It was also {', and '.join(others)}." * bool(others)
        if cause == "outage":
            hours = self._hours_down[cell]
            lost = counted(round(hours), "hour") if hours > 1.99 else counted(round(60 * hours), "minute")
            return f"Down in {count}, for {lost} in all.{also}"
        facts = self._kpi_facts(cell, cause)
        if self._has_loads and (cause == "demand" or not facts):
            is_own = self._is_busy[cell] or cause != "demand"
            usual, whose = (self._mean_load[cell], "its mean") if is_own else (self._typical_load, "typical")
            facts.append(f"load {kpi_text('', self._poor_load[cell])} ({whose} {kpi_text('', usual)})")
        return f"Poor in {count}{', with ' * bool(facts)}{', '.join(facts)}.{_REMARKS.get(cause, '')}{also}"

    def _kpi_facts(self, cell: int, cause: str) -> list[str]:
        """The telling KPIs in a cell's poor snapshots, each beside a typical cell's."""
        past = [role for role, each in self._is_past.items() if each[cell]]
        values = {role: self._kpis[role][cell] for role in (*_EVIDENCE[cause], *past) if role in self._kpis}
        return [
            f"{kpi_title(role)} {kpi_text(role, value)} (typical {self._typical[role]})"
            for role, value in values.items()
            if not math.isnan(value)
        ]


def _range(values: Floats) -> tuple[float, float]:
    """The lowest and the highest, or NaN unless two cells have a value."""
    known = values[~np.isnan(values)]
    return (known.min(), known.max()) if len(known) > 1 else (np.nan, np.nan)
