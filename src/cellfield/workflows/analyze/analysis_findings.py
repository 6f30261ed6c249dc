"""The answers in plain words. The terminal, the report and summary.json all take them from here."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.results import ANSWER_WIDTH, Finding
from cellfield.core.wording import counted, listed, percent
from cellfield.diagnosis.actions import NEXT_STEPS
from cellfield.diagnosis.evidence import CAUSE_TITLES
from cellfield.estimation.fit_result import Fit
from cellfield.estimation.identification import Estimate
from cellfield.workflows.alarm_log import HARMS, HEALTH_QUESTION, IS_OPEN, AlarmLog
from cellfield.workflows.cell_summaries import worst_first
from cellfield.workflows.stress.back_test_findings import PEAK_ERROR, PEAK_POINTS

# The word for a coupling, by the most that one bad neighbour multiplies a cell's odds of being bad.
_STRENGTHS = ((1.5, "Weakly"), (3.0, "Moderately"), (math.inf, "Strongly"))
# A predicted range of the share of bad cells that is wider than this makes the check too easy.
_WIDE_BAND = 0.4
# The share of time that counts as peak.
_PEAK_SHARE = 0.1
# The share of bad time from which the answer on health mentions it, and from which the answer is no.
_NOTABLE_SHARE, _UNHEALTHY_SHARE = 0.05, 0.2
# The share of bad cells at one hour of the day from which the network is not healthy all day.
_BAD_HOUR_SHARE = 0.1
_FIX_QUESTION = "What should be fixed first?"
_TRUST_QUESTION = "How far can this be trusted?"
# The first words of the answers on trust, from the best to the worst.
_VERDICTS = ("Well", "Fairly", "In", "With", "Little")
_STATES_ASIDE = "The neighbours' effect and alarms on states rest on another model, to be trusted"
_COUPLING_QUESTION = "Do cells affect each other?"


def health_finding(log: AlarmLog, cells: pl.DataFrame, clustered: bool = False) -> Finding:
    """Whether the network is healthy, from its incidents and from how often its `cells` were bad.

    Even the best network has a worst cluster, so if the states are `clustered`, only incidents count.
    """
    share = _bad_share(cells)
    level = f"cells are bad {percent(share)} of the time"
    # Quiet nights can hide evenings on which much of the network is bad.
    hour, peak = log.worst_hour() or ("", 0.0)
    at_peak = f"{percent(peak)} of cells are bad at {hour}" * (peak >= _NOTABLE_SHARE)
    clear, still_open = log.incidents.filter("clear", HARMS), log.open_incidents.filter(HARMS)
    alarms, chance = log.alarms.filter(HARMS)["time"].n_unique(), log.false_alarm_rate * len(log.scores)
    above_info = " above severity info" * ("info" in log.alarms["severity"])
    story = (
        f"No incident stands out: {alarms:,} of {len(log.scores):,} {log.clock.unit}s raised an "
        f"alarm{above_info}, and chance explains about {chance:,.0f}."
    )
    if len(told := clear if still_open.is_empty() else still_open):
        story = _incident_story(log, told, len(clear))

    is_steady = False
    if "network" in still_open["kind"]:
        answer = "No: a network-wide incident is still open"
    elif share >= _UNHEALTHY_SHARE and not clustered:
        answer = f"No: {level}"
    elif not still_open.is_empty():
        answer = f"Not fully: {counted(len(still_open), 'incident')} still open"
    elif peak >= _BAD_HOUR_SHARE and not clustered:
        answer = f"Not all day: {at_peak}"
    elif not clear.is_empty():
        answer = f"Mostly, but it had {counted(len(clear), 'clear incident')}"
    elif alarms > 3 * chance + 2:
        answer = "Mostly, but small alarms are frequent"
    elif clustered:
        answer, is_steady = "Steady: no clear incident", True
    elif share >= _NOTABLE_SHARE:
        answer, is_steady = f"Steady, but {level}", True
    else:
        answer, is_steady = "Yes: no clear incident, and few bad cells", True
    untold = ", and ".join(fact for fact in (level, at_peak) if fact not in answer)
    untold = untold.replace("% of cells are bad at", "% of them at") if level in untold else untold
    sentences = [untold and f"{untold[0].upper()}{untold[1:]}.", _mostly_bad_sentence(cells), story]
    if clustered:
        sentences[:2] = ["Bad only means this network's worst cluster, so its share says nothing of health."]
    detail = " ".join(filter(None, sentences))
    return Finding(HEALTH_QUESTION, answer, detail, "plain" if is_steady else "attention")


def _incident_story(log: AlarmLog, told: pl.DataFrame, n_clear: int) -> str:
    """When the first of the `told` incidents was, and what. Its evidence is left to the table."""
    # Counters that went missing and came back say nothing of the network's health.
    faults = told.filter((pl.col("cause") != "counters") | IS_OPEN)
    first = (faults if len(faults) else told).row(0, named=True)
    what = first["explanation"] if first["cause"] == "unknown" else f"{_headline(first)}."
    if first["incident"] in log.open_incidents["incident"]:
        ended = n_clear - len(told)
        others = f" Another {ended:,} {'has' if ended == 1 else 'have'} ended." * (ended > 0)
        return f"{_open_since(log, first)}: {what}{others}"
    which = f"The largest of {n_clear:,} clear incidents" if n_clear > 1 else "The one clear incident"
    if first["incident"] != told["incident"][0]:
        which += ", missing counters aside"
    elif n_clear > 1 and faults.is_empty():
        return f"All {n_clear:,} clear incidents were gaps in the counters."
    return f"{which}: {log.clock.span(first['start'], first['end'])}. {what}"


def _open_since(log: AlarmLog, incident: dict[str, Any]) -> str:
    return f"Open since {log.clock.span(incident['start'], incident['start']).lower()}"


def unmonitored_health_finding(cells: pl.DataFrame, reason: str, clustered: bool) -> Finding:
    """What the share of bad `cells` says alone, since for this `reason` no incident was looked for."""
    share, untested = _bad_share(cells), f"Incidents were not looked for. {reason}"
    if share >= _UNHEALTHY_SHARE and not clustered:
        return Finding(
            HEALTH_QUESTION, f"No: cells are bad {percent(share)} of the time", untested, "attention"
        )
    level = f"Cells are bad {percent(share)} of the time. " * (not clustered)
    return Finding(HEALTH_QUESTION, "The history is too short to say", level + untested, "unanswered")


def unfitted_findings(reason: str, is_monitored: bool) -> tuple[Finding, Finding]:
    """The answers on trust and on the neighbours' effect, if for this `reason` there is no fit."""
    detail = f"The worst cells{' and the incidents' * is_monitored} need no such model. {reason}"
    return (
        Finding(_TRUST_QUESTION, "In part: no model of the states was fitted", detail),
        Finding(_COUPLING_QUESTION, "The data cannot tell", reason, "unanswered"),
    )


def _bad_share(cells: pl.DataFrame) -> float:
    return float(cells["bad"].to_numpy().sum() / max(cells["observed"].to_numpy().sum(), 1))


def _mostly_bad_sentence(cells: pl.DataFrame) -> str:
    names = worst_first(cells).filter(pl.col("bad_share") > 0.5)["cell"].to_list()
    verb = "is" if len(names) == 1 else "are"
    return f"{listed(names, 2, ANSWER_WIDTH)} {verb} bad more often than not." if names else ""


def first_fix_finding(log: AlarmLog | None, worst: pl.DataFrame) -> Finding:
    """An open incident that harms users, or else the head of the list of `worst` cells."""
    finding = _worst_cells_finding(worst)
    if log is None or (still_open := log.open_incidents.filter(HARMS)).is_empty():
        return finding
    incident = still_open.row(0, named=True)
    after = f"After that: {finding.answer}." if len(worst) else ""
    detail = f"{_open_since(log, incident)}. {NEXT_STEPS[incident['cause']]} {after}"
    return Finding(_FIX_QUESTION, _headline(incident), detail.strip(), "attention")


def _headline(incident: dict[str, Any]) -> str:
    """Its cause and its place, such as "Outage at A, B"."""
    is_wide = incident["kind"] == "network" or not incident["cells"]
    place = "across the network" if is_wide else f"at {listed(incident['cells'], 3, ANSWER_WIDTH // 2)}"
    return f"{CAUSE_TITLES[incident['cause']]} {place}"


def _worst_cells_finding(worst: pl.DataFrame) -> Finding:
    if worst.is_empty():
        return Finding(_FIX_QUESTION, "Nothing", "No cell is poor often enough to be listed.")
    first = worst.row(0, named=True)
    named = [f"{cell} ({cause})" for cell, cause in worst.head(2).select("cell", "cause").rows()]
    named = named if len(", then ".join(named)) <= ANSWER_WIDTH else named[:1]
    of_list = f" Of {len(worst):,} poor cells, it affects the most load." * (len(worst) > 1)
    when = first["bad_hours"]
    when = f"in {when}" if " of " in when else f"from {when}" if when[0].isdigit() else when
    detail = f"{'The first' if named[1:] else 'It'} is poor {when}.{of_list} {first['next_step']}"
    return Finding(_FIX_QUESTION, ", then ".join(named), detail)


def trust_finding(fit: Fit, has_kpis: bool = False) -> Finding:
    """How well the model of the states passed its checks.

    `has_kpis` if the incidents come from enough of the KPIs' history, and so do not rest on the fit.
    """
    question = _TRUST_QUESTION
    notes, check = {note.code: note.text for note in fit.notes}, fit.check
    if check is None or "too_few_data" in notes:
        reason = notes.get("too_few_data", "There is too little history to hold some back for a test.")
        if has_kpis:
            detail = (
                "The incidents and the worst cells come from the KPIs, and need no such model. The other "
                f"answers do. {reason.replace('every figure', 'their figures')}"
            )
            return Finding(question, "In part: too few data for a model of the states", detail)
        return Finding(question, "Little: there are too few data", reason, "attention")
    if "separated" in notes:
        reason = (
            "Whether a cell is bad follows exactly from its load or from its neighbours, which leaves "
            "nothing to learn. Is the rule written on the load column, or are the counters per site?"
        )
        return Finding(question, "Little: the input gives the answer away", reason, "attention")
    detail = (
        f"On history that was hidden from the model, the share of bad cells stayed in its predicted range "
        f"{check.coverage:.0%} of the time. The target is {check.nominal_coverage:.0%}."
    )
    if check.fits_badly:
        warning = f"Treat the alarms{' on states' * has_kpis} and any headroom as rough."
        return Finding(question, "With care: the model fits badly", f"{detail} {warning}", "attention")
    width = float(np.nanmean(check.high - check.low))
    if width > _WIDE_BAND:
        warning = (
            f"But that range spans {100 * width:.0f} percentage points on average, so it is easy to hit."
        )
        return Finding(question, "In part: it passed a test, but an easy one", f"{detail} {warning}")
    answer = "Well: it passed a test on unseen data"
    # A range can hold a share that is always near its top, so the peaks are checked on their own.
    peaks = check.expected >= np.nanquantile(check.expected, 1 - _PEAK_SHARE)
    seen, predicted = check.observed[peaks].mean(), check.expected[peaks].mean()
    # The prediction is itself simulated, so in a small network its peaks are partly noise.
    noise = (check.high - check.low)[peaks].mean() / 6
    if abs(seen - predicted) > max(PEAK_ERROR * seen, PEAK_POINTS, noise):
        answer = f"Fairly well, but it {'under' if predicted < seen else 'over'}rates the peaks"
        detail += f" At peak times it predicted {percent(predicted)} of cells bad, and {percent(seen)} were."
    return Finding(question, answer, detail)


def with_back_test(states: Finding, headroom: Finding, uses_kpis: bool) -> Finding:
    """The one answer on trust, from those on the model of the `states` and on the `headroom`.

    The worse of the two holds. But a headroom that `uses_kpis` owes nothing to that model.
    """
    if not uses_kpis:
        worse = max(headroom, states, key=lambda each: _VERDICTS.index(each.answer.split()[0].strip(":,")))
        return Finding(_TRUST_QUESTION, worse.answer, f"{headroom.detail} {states.detail}", worse.tone)
    aside = (
        ""
        if states.answer.startswith(("Well", "Fairly"))
        else f" {_STATES_ASIDE} {states.answer[0].lower()}{states.answer[1:]}."
    )
    return Finding(_TRUST_QUESTION, headroom.answer, headroom.detail + aside, headroom.tone)


def coupling_finding(fit: Fit, learnt: bool) -> Finding:
    """What a bad neighbour does to a cell. `learnt` if the edges come from these same states."""
    network, coupling = fit.model.network, fit.coupling
    question = _COUPLING_QUESTION
    if not network.n_edges:
        cause = "No pair of cells clearly moves together." if learnt else "No cell has a neighbour."
        hint = "Give a neighbour list, a site column or coordinates."
        return Finding(question, "Not estimable", f"{cause} {hint}", "unanswered")
    if not coupling.identified:
        reason = "The history holds too few telling cases of a cell with good neighbours and with bad ones."
        return Finding(question, "The data cannot tell", reason, "unanswered")
    within, between = fit.coupling_within_sites, fit.coupling_between_sites
    if within.identified and between.identified and within != between:
        detail = f"{_odds_sentence('another cell of its site', within)} "
        detail += _odds_sentence("a neighbour at another site", between)
    else:
        detail = _odds_sentence(
            "another cell of its site" if network.within_site.all() else "a neighbour", coupling
        )
    if coupling.low <= 0 <= coupling.high:
        return Finding(question, "Not measurably", detail)
    if learnt:
        # Edges that were picked for moving together would do so even by chance, so no strength is claimed.
        answer = f"{network.n_edges:,} of the pairs of cells seem to"
        caveat = (
            "These neighbours were learnt from the same data, which overstates their effect, and a few may "
            "be chance. Give a neighbour list, a site column or coordinates to measure it."
        )
        return Finding(question, answer, caveat)
    if coupling.high < 0:
        return Finding(question, "Neighbours tend to be in opposite states", detail)
    if not fit.spreads and not network.within_site.any():
        return Finding(question, "Hardly", f"{detail} That is too little to show that trouble spreads.")
    odds = _odds_factor((between if fit.spreads else within).estimate)
    strength = next(word for limit, word in _STRENGTHS if odds <= limit)
    if not fit.spreads:
        caveat = "That may be a cause that the site's cells share, so it does not show that trouble spreads."
        return Finding(
            question, f"The cells of a site move together {strength.lower()}", f"{detail} {caveat}"
        )
    neighbour = "neighbour at another site" if within.identified and within != between else "neighbour"
    answer = f"{strength}: a bad {neighbour} multiplies the odds by {odds:,.{int(odds < 10)}f}"
    caveat = "A cause that one region shares, and that the load does not show, would look the same."
    return Finding(question, answer, f"{detail} {caveat}")


def parameter_table(fit: Fit, learnt: bool) -> pl.DataFrame:
    """The model's main parameters with their 95% intervals, or the `reason` why one has no estimate."""
    neighbours = "learnt neighbours (overstated)" if learnt else "neighbours"
    estimates = {
        f"Coupling J, mean over {neighbours}": fit.coupling,
        "Sensitivity β, to own and neighbours' load": fit.sensitivity,
    }
    rows = [
        {"quantity": name} | (asdict(each) | {"reason": None} if each.identified else {"reason": each.reason})
        for name, each in estimates.items()
    ]
    if fit.coupling.identified and fit.model.shock_sd:
        rows.append({"quantity": "Spread of the shock that all cells share", "estimate": fit.model.shock_sd})
    numbers = dict.fromkeys(["estimate", "low", "high"], pl.Float64)
    return pl.from_dicts(rows, pl.Schema({"quantity": pl.String, **numbers, "reason": pl.String}))


def _odds_factor(coupling: float) -> float:
    """A neighbour's turn from good to bad moves a cell's log-odds by 4J."""
    return math.exp(4 * coupling)


def _odds_sentence(neighbour: str, coupling: Estimate) -> str:
    odds, low, high = map(_odds_factor, (coupling.estimate, coupling.low, coupling.high))
    return (
        f"When {neighbour} is bad, a cell's odds of being bad at the same load are {odds:,.2f} times as high "
        f"(95% interval {low:,.2f} to {high:,.2f})."
    )
