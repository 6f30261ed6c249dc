"""Scored snapshots as people read them: alarms, and the incidents that they form."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats
from cellfield.core.kpi_roles import SEVERITIES
from cellfield.core.times import DAY_S, hours_of_day
from cellfield.monitoring.incidents import LULL_STEPS, SPREADING, Event, Incident, Onsets, join_alarms
from cellfield.monitoring.lasting_faults import MOST_DAYS
from cellfield.monitoring.recovery import OpenFault, family
from cellfield.monitoring.score_table import EVENT_FIELDS
from cellfield.network.graph import Network
from cellfield.workflows.clock import Clock
from cellfield.workflows.incident_numbers import numbered
from cellfield.workflows.incident_rows import INCIDENT_COLUMNS, explained_cells, incident_row

HEALTH_QUESTION = "Is the network healthy?"
HARMS, IS_OPEN = pl.col("severity") != "info", pl.col("status") == "open"
# Counters that are missing only in so many final snapshots of a history may just not have arrived yet.
_LATE_SNAPSHOTS = 3
_SHARES = [f"{name}_share" for name in ("observed", "expected", "low", "high")]
_SCORE_COLUMNS: dict[str, Any] = {"tick": pl.Float64, "arrived": pl.Boolean, "alarm": pl.Boolean}
_SCORE_COLUMNS |= {"known": pl.Int64, "bad": pl.Int64} | dict.fromkeys([*_SHARES, "p_value"], pl.Float64)
_EVENT_COLUMNS: dict[str, Any] = EVENT_FIELDS | {"cells": pl.List(pl.String), "tick": pl.Float64}
_EVENT_COLUMNS |= {"incident": pl.Int64, "is_new": pl.Boolean}


def clear_first(incidents: pl.DataFrame) -> pl.DataFrame:
    """These rows of `AlarmLog.incidents`, with those that may be chance or harm nobody last."""
    return incidents.sort(HARMS, "clear", descending=True, maintain_order=True)


def with_ticks(scores: pl.DataFrame) -> pl.DataFrame:
    """The table of `Monitor.score`, with the `tick` of each row."""
    time = pl.col("time").dt.epoch("s") if scores["time"].dtype.is_temporal() else pl.col("time")
    return scores.with_columns(tick=time.cast(pl.Float64))


def named_events(scores: pl.DataFrame, names: Sequence[str]) -> list[Event]:
    """The alarms in a table from `with_ticks`, each with its tick and its cells by name."""
    return [
        event | {"tick": tick, "cells": [names[node] for node in event["cells"]], "incident": None}
        for tick, events in scores.filter("alarm").select("tick", "events").iter_rows()
        for event in events
    ]


@dataclass(frozen=True, eq=False)
class AlarmLog:
    """All that was scored so far.

    Attributes:
        period: the step between snapshots: a timedelta64, or a number if the times are.
        scores: a row for each snapshot by time, as in `Monitor.score`. It has not `arrived` if it had no row.
        events: a row for each alarm by time, with its `incident`. It `is_new` until it has been reported.
        register: a row for each incident that ever had a number, in their order.
        network: if it joins no two sites, alarms that began together can form one incident.
    """

    period: Any
    false_alarm_rate: float
    scores: pl.DataFrame
    events: pl.DataFrame
    register: pl.DataFrame
    network: Network | None = None

    @classmethod
    def empty(cls, period: Any, false_alarm_rate: float, network: Network | None = None) -> "AlarmLog":
        schemas = _SCORE_COLUMNS, _EVENT_COLUMNS, INCIDENT_COLUMNS
        scores, events, register = (pl.DataFrame(schema=each) for each in schemas)
        return cls(period, false_alarm_rate, scores, events, register, network)

    @classmethod
    def of(
        cls,
        scores: pl.DataFrame,
        names: Sequence[str],
        period: Any,
        rate: float,
        network: Network | None = None,
    ) -> "AlarmLog":
        """From a table of `Monitor.score`, in order of time."""
        scores, log = with_ticks(scores).with_columns(arrived=True), cls.empty(period, rate, network)
        return log.revised(scores, named_events(scores, names), log.still_open(scores, names))

    def still_open(self, scores: pl.DataFrame, names: Sequence[str]) -> list[tuple[float, str, str]]:
        """For each fault that is open in the last of some scores: its last alarm's tick, cause and a cell."""
        tick, faults = scores.select("tick", "open").row(-1)
        return [(tick - each["age"] * self._period, each["cause"], names[each["cell"]]) for each in faults]

    def revised(
        self,
        scores: pl.DataFrame,
        events: list[Event],
        still_open: Iterable[tuple[float, str, str]] | None,
        dropped: Floats | None = None,
        stands: Callable[[Event], bool] = lambda _: False,
        refitted_at: float | None = None,
    ) -> "AlarmLog":
        """With other `scores` and `events` at some times, and none at the `dropped` ticks.

        An earlier alarm at those times goes, unless it `stands` and no new one is for the same cells. If
        `still_open` is None, the incidents that were open stay so. Only those that can change are worked on.
        """
        ticks = {*scores["tick"], *(() if dropped is None else dropped.tolist())}
        starts = [*ticks, *(event["tick"] - (event["age"] or 0) * self._period for event in events)]
        reach = min(starts, default=np.inf) - LULL_STEPS * self._period
        earlier = self.register.filter((pl.col("last_tick") > reach) | IS_OPEN)
        is_touched = pl.col("incident").is_in(earlier["incident"].implode())
        before = self.events.filter(is_touched).to_dicts()
        events = _revised_events(before, events, ticks, stands)
        kept = self.scores.filter(~pl.col("tick").is_in(list(ticks)))
        scores = pl.concat([kept, scores.select(*_SCORE_COLUMNS)]).sort("tick")
        onsets = self._onsets(scores["tick"], self.events.filter(~is_touched), events)
        incidents = join_alarms((event | {"step": event["tick"] / self._period} for event in events), onsets)
        numbers, left = numbered(incidents, earlier.to_dicts(), len(self.register) + 1, self._period)

        if still_open is None:
            was_open = set(earlier.filter(IS_OPEN)["incident"])
            is_open = [any(event["incident"] in was_open for event in each.events) for each in incidents]
        else:
            is_open = _have_alarms(incidents, still_open)
        labels, unit = self._labels({event["tick"] for event in events}), self._clock_of([]).unit
        recovered = set(earlier.filter(closed_as="recovered")["incident"])
        rows = [
            incident_row(
                incident,
                None if goes_on else self._closed_as(incident, refitted_at, number in recovered),
                labels,
                unit,
            )
            | {"incident": number}
            for number, incident, goes_on in zip(numbers, incidents, is_open, strict=True)
        ]
        rows += [
            row | {"status": "closed", "closed_as": "merged" if into else "withdrawn", "merged_into": into}
            for row in earlier.filter(pl.col("incident").is_in(list(left))).to_dicts()
            for into in [left[row["incident"]]]
        ]
        register = pl.concat([self.register.filter(~is_touched), pl.DataFrame(rows, INCIDENT_COLUMNS)])
        events = [
            event | {"incident": number}
            for number, each in zip(numbers, incidents, strict=True)
            for event in each.events
        ]
        all_events = pl.concat([self.events.filter(~is_touched), pl.DataFrame(events, _EVENT_COLUMNS)])
        return replace(
            self,
            scores=scores.with_columns(alarm=pl.col("tick").is_in(all_events["tick"].implode())),
            events=all_events.sort("tick", "p_value", "kind", pl.col("cells").list.first()),
            register=register.sort("incident"),
        )

    def shifted(self, seconds: float) -> "AlarmLog":
        """On a clock that is so much further ahead."""
        later = pl.col("^(.*_)?tick$") + seconds
        scores, events, register = (
            each.with_columns(later) for each in (self.scores, self.events, self.register)
        )
        start, end = (self._clock_of(register[name]).labels for name in ("first_tick", "last_tick"))
        register = register.with_columns(
            start=pl.Series(start, dtype=pl.String), end=pl.Series(end, dtype=pl.String)
        )
        return replace(self, scores=scores, events=events, register=register)

    def reported(self) -> "AlarmLog":
        """With no alarm that is new."""
        return replace(self, events=self.events.with_columns(is_new=False))

    def faults_at(self, tick: float, nodes: Mapping[str, int]) -> list[OpenFault]:
        """What a monitor must remember of the incidents that were open then, as far as it has their cells."""
        was_open = (pl.col("first_tick") <= tick) & (IS_OPEN | (pl.col("last_tick") > tick))
        events = self.events.filter(pl.col("tick") <= tick).join(
            self.register.filter(was_open), "incident", "semi"
        )
        faults = []
        for own in events.sort("tick").partition_by("incident"):
            last = own.row(-1, named=True)
            named = Counter(last["cells"] if family(last["cause"]) else own["cells"].explode())
            if cells := [nodes[name] for name in last["cells"] if name in nodes]:
                counts = Counter({nodes[name]: count for name, count in named.items() if name in nodes})
                faults.append(
                    OpenFault(last["kind"], last["cause"], own["tick"][0], last["tick"], cells[0], counts)
                )
        return faults

    @cached_property
    def clock(self) -> Clock:
        """The times of `scores`."""
        return self._clock_of(self.scores["tick"])

    @cached_property
    def incidents(self) -> pl.DataFrame:
        """A row for each incident, with the most traffic affected first."""
        return self.register.drop("^.*_tick$").sort("traffic", descending=True, maintain_order=True)

    @cached_property
    def alarms(self) -> pl.DataFrame:
        """A row for each alarm, by time and then strength. The counts of cells are the whole network's."""
        counts = self.scores.select("tick", "known", "bad", pl.col(_SHARES).round(4))
        return (
            self.events.drop("bad")
            .join(counts, "tick", "left", maintain_order="left")
            .with_columns(time=pl.Series(self._clock_of(self.events["tick"]).labels, dtype=pl.String))
            .select(
                "time", "incident", "kind", "known", "bad", *_SHARES, "p_value", "cells", "cause", "severity"
            )
        )

    @property
    def open_incidents(self) -> pl.DataFrame:
        """The clear `incidents` that had not ended when a history did."""
        is_late = (pl.col("kind") == "missing") & pl.col("start").is_in(self.clock.labels[-_LATE_SNAPSHOTS:])
        return self.incidents.filter("clear", IS_OPEN, ~is_late)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """`incidents` and `alarms`, by name."""
        return {"incidents": self.incidents, "alarms": self.alarms}

    def worst_hour(self) -> tuple[str, float] | None:
        """The hour of the day with the highest share of bad cells, such as `20:00`, and that share."""
        if not self.clock.has_dates or self.clock.period > np.timedelta64(1, "h"):
            return None
        hours = hours_of_day(self.clock.times)
        bad, known = (np.bincount(hours, self.scores[name].fill_null(0)) for name in ("bad", "known"))
        shares = bad / np.maximum(known, 1)
        return f"{shares.argmax():02}:00", float(shares.max())

    def describe_first(self, incidents: pl.DataFrame) -> str:
        """When the first of these `incidents` happened, and what it was."""
        first = incidents.row(0, named=True)
        return f"{self.clock.span(first['start'], first['end'])}. {first['explanation']}"

    def worst_moments(self, incidents: pl.DataFrame) -> dict[int, tuple[str, list[str]]]:
        """By number, the time and the cells that the explanations of these `incidents` are about."""
        found: defaultdict[int, Incident] = defaultdict(Incident)
        for event in self.events.join(incidents, "incident", "semi", maintain_order="left").to_dicts():
            found[event["incident"]].events.append(event)
            found[event["incident"]].named.update(event["cells"])
        times = self._clock_of([each.worst["tick"] for each in found.values()]).labels
        return {n: (time, explained_cells(found[n])) for n, time in zip(found, times, strict=True)}

    def incidents_of(self, alarms: pl.Expr) -> pl.DataFrame:
        """The `incidents` of the `events` that pass a filter, the clear ones first."""
        numbers = self.events.filter(alarms)["incident"]
        return clear_first(self.incidents.filter(pl.col("incident").is_in(numbers.implode())))

    @property
    def _period(self) -> float:
        """In ticks."""
        return self._clock_of([]).period_s or float(self.period)

    @cached_property
    def _names(self) -> set[str]:
        return set(self.network.names if self.network else ())

    def _closed_as(self, incident: Incident, refitted_at: float | None, had_recovered: bool) -> str:
        """A new model cannot tell if a fault has ended when it lacks its cells, or has learnt it."""
        first, last = incident.events[0], incident.events[-1]
        if refitted_at is None:
            return "recovered"
        if not had_recovered and self._names and last["cells"] and self._names.isdisjoint(last["cells"]):
            return "dropped"
        is_long = last["tick"] - first["tick"] >= (MOST_DAYS - 1) * DAY_S
        was_learnt = is_long and last["tick"] <= refitted_at < last["tick"] + DAY_S
        return "learnt" if was_learnt and not family(last["cause"]) else "recovered"

    def _onsets(self, scored: pl.Series, settled: pl.DataFrame, events: list[Event]) -> Onsets | None:
        """Of the `settled` alarms and the other `events`. None if neighbours show what belongs together."""
        if self.network is None or not self.network.within_site.all():
            return None
        alarms = [*settled.filter(age=0).select("tick", "cause", "age").to_dicts(), *events]
        by_cause = {
            cause: sorted(
                {each["tick"] / self._period for each in alarms if (each["cause"], each["age"]) == (cause, 0)}
            )
            for cause in SPREADING
        }
        per_day = DAY_S / self._period if self._clock_of([]).has_dates else 24
        return Onsets(self.network.n_nodes, per_day, (scored.to_numpy() / self._period).tolist(), by_cause)

    def _clock_of(self, ticks: Any) -> Clock:
        times = np.asarray(ticks, float).astype(np.int64)
        is_dated = isinstance(self.period, np.timedelta64)
        return Clock(times.astype("datetime64[s]") if is_dated else times, self.period)

    def _labels(self, ticks: set[float]) -> dict[float, str]:
        return dict(zip(ticks, self._clock_of(list(ticks)).labels, strict=True))


def _revised_events(
    before: list[Event], new: list[Event], ticks: set[float], stands: Callable[[Event], bool]
) -> list[Event]:
    """In order of time. An alarm that only says again what was reported is not new."""
    at: defaultdict[tuple[float, str], list[Event]] = defaultdict(list)
    for event in before:
        at[event["tick"], family(event["cause"])].append(event)
    events, replaced = [], set[int]()
    for event in new:
        cells, rank = set(event["cells"]), SEVERITIES.index(event["severity"])
        same = [
            old for old in at[event["tick"], family(event["cause"])] if not cells.isdisjoint(old["cells"])
        ]
        replaced.update(map(id, same))
        told = (
            old["cells"] for old in same if not old["is_new"] and SEVERITIES.index(old["severity"]) <= rank
        )
        is_new = event.get("is_new", 2 * len(cells.difference(*told)) > len(cells) or not cells)
        events.append(event | {"is_new": is_new})
    events += (old for old in before if old["tick"] not in ticks or (id(old) not in replaced and stands(old)))
    return sorted(
        events, key=lambda event: (event["tick"], event["p_value"], event["kind"], event["cells"][:1])
    )


def _have_alarms(incidents: Sequence[Incident], alarms: Iterable[tuple[float, str, str]]) -> list[bool]:
    """Whether each incident has one of some alarms, given by tick, cause and a cell."""
    wanted: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for tick, cause, cell in alarms:
        wanted[round(tick), family(cause)].add(cell)
    return [
        any(
            not wanted[round(each["tick"]), family(each["cause"])].isdisjoint(each["cells"])
            for each in incident.events
        )
        for incident in incidents
    ]
