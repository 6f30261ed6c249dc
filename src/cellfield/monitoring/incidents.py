"""Incidents: alarms of one fault, that are close in time and share cells, or that began together."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeAlias

from cellfield.core.kpi_roles import SEVERITIES
from cellfield.monitoring.kinds import ABSENCES, CERTAIN
from cellfield.monitoring.recovery import family, is_same_fault

# One of the `events` of `Monitor.score`, with its `step`: its time, in periods.
# Its `age` is None if it is from a state of format 1.
Event: TypeAlias = dict[str, Any]

# Even after it seemed to recover, an incident goes on through two quiet or absent snapshots.
LULL_STEPS = 3.5
# These causes reach the cells of several sites. Their alarms are joined up to this chance of a coincidence.
SPREADING, _MOST_CHANCE = ("demand", "interference"), 0.1
# Before any are seen, each cell is taken to get a fault of each cause a year. That counts as a week of data.
_FAULTS_PER_CELL_DAY, _PRIOR_DAYS = 1 / 365, 7


@dataclass(frozen=True, eq=False)
class Onsets:
    """When faults began. Where no neighbours are known, only that tells one fault's parts from two faults.

    Attributes:
        scored: the steps of all snapshots, ascending.
        by_cause: for each cause that is `SPREADING`, those of them in which a fault began.
    """

    n_cells: int
    steps_per_day: float
    scored: Sequence[float]
    by_cause: Mapping[str, Sequence[float]]

    def chance(self, cause: str, first: float, last: float) -> float:
        """That an unrelated fault begins between two steps, by how often one did before them."""
        n_prior = _PRIOR_DAYS * self.steps_per_day
        begun = _PRIOR_DAYS * _FAULTS_PER_CELL_DAY * self.n_cells + bisect_left(self.by_cause[cause], first)
        return (last - first + 1) * begun / (n_prior + bisect_left(self.scored, first))


@dataclass(eq=False)
class Incident:
    """Alarms in order of time."""

    events: list[Event] = field(default_factory=list)
    named: Counter[Any] = field(default_factory=Counter)  # how many alarms name each cell
    parts: set[Any] = field(default_factory=set)  # a cell of each place that only its onset joined

    @property
    def first(self) -> float:
        return float(self.events[0]["step"])

    @property
    def last(self) -> float:
        return float(self.events[-1]["step"])

    @property
    def cause(self) -> str:
        """That of the alarms with most evidence between them, if any has a known one."""
        evidence = Counter[str]()
        for event in self.events:
            evidence[event["cause"]] += round(1 - math.log(event["p_value"])) * (
                1 if event["cause"] == "unknown" else 2
            )
        return evidence.most_common(1)[0][0]

    @property
    def severity(self) -> str:
        return min((str(event["severity"]) for event in self.events), key=SEVERITIES.index)

    @property
    def worst(self) -> Event:
        """Its cause's alarm of least p-value. An absence's only falls with time, so there the largest."""
        cause = self.cause
        events = [event for event in self.events if event["cause"] == cause]
        if cause in ABSENCES:
            return max(events, key=lambda event: (len(event["cells"]), _time_down(event), -event["p_value"]))
        # Of the clear alarms of a long fault, a busy hour tells the most.
        return min(events, key=lambda event: (max(event["p_value"], CERTAIN), -event["traffic"]))

    @property
    def cells(self) -> list[Any]:
        """The alarms' cells, the most often named first. Seldom named ones count only if absent."""
        ranked = self.named.most_common()
        least = 0 if self.cause in ABSENCES else ranked[0][1] / 3 if ranked else 0
        return [cell for cell, count in ranked if count > least or cell in self.parts]

    def is_continued_by(self, event: Event) -> bool:
        """Whether an alarm is of this incident's fault, which had not recovered."""
        latest = self.events[-1]
        return (
            bool(event["age"])
            and family(latest["cause"]) == family(event["cause"])
            and self._has_lately(event, event["age"] + 0.5)
            and is_same_fault(event["kind"], event["cells"], latest["kind"], self.named)
        )

    def is_near(self, event: Event) -> bool:
        """Whether an alarm that shares a cell comes soon enough to join, and is of a like cause."""
        causes, kinds = ({self.events[-1][key], event[key]} for key in ("cause", "kind"))
        # Counters may go missing in one hour of an outage, and show it in the next.
        is_alike = len(set(map(family, causes))) == 1 or kinds == {"missing"}
        return is_alike and self._has_lately(event, LULL_STEPS)

    def _has_lately(self, event: Event, steps: float) -> bool:
        """Whether it had an alarm in so many steps before another."""
        recent = takewhile(lambda each: event["step"] - each["step"] < steps, reversed(self.events))
        if not family(event["cause"]) or event["age"] is None:
            return any(recent)
        # A cell that came back long ago is no longer part of an outage that goes on in others.
        cells = set(event["cells"])
        return any(not cells.isdisjoint(each["cells"]) for each in recent)


def _time_down(event: Event) -> float:
    return float(sum(1 - each["value"] for each in event["evidence"] if each["kpi"] == "availability"))


def _begun_with(event: Event, latest_first: Iterable[Incident], onsets: Onsets) -> Incident | None:
    """The incident that has a new fault's cause now, and began too shortly before it for chance."""
    cause, step = event["cause"], event["step"]
    if event["age"] != 0 or cause not in SPREADING:
        return None
    for each in takewhile(lambda each: step - each.first < LULL_STEPS, latest_first):
        if (each.events[-1]["cause"], each.last) == (cause, step):
            return each if onsets.chance(cause, each.first, step) <= _MOST_CHANCE else None
    return None


def join_alarms(events: Iterable[Event], onsets: Onsets | None = None) -> list[Incident]:
    """Incidents by their start, from alarms in order of time. One alarm may show that several are one.

    With `onsets`, alarms that began together need share no cell.
    """
    order: dict[Incident, int] = {}
    by_cell: defaultdict[Any, set[Incident]] = defaultdict(set)
    for count, event in enumerate(events):
        # Network-wide alarms need share no cell.
        keys = [*event["cells"], *[None] * (event["kind"] == "network")]
        sharing = sorted(
            {each for key in keys for each in by_cell[key] if each in order}, key=order.__getitem__
        )
        same = [each for each in sharing if each.is_continued_by(event)]
        incident, *others = same or [next((each for each in sharing if each.is_near(event)), Incident())]
        if onsets and not incident.events and (begun := _begun_with(event, reversed(order), onsets)):
            incident = begun
            incident.parts.update(incident.events[0]["cells"][:1], event["cells"][:1])
        order.setdefault(incident, count)
        for other in others:
            del order[other]
            incident.events = sorted(incident.events + other.events, key=lambda each: each["step"])
            incident.named += other.named
            incident.parts |= other.parts
            keys += other.named
        incident.events.append(event)
        incident.named.update(event["cells"])
        for key in keys:
            by_cell[key].add(incident)
    return list(order)
