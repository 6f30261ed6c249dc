"""The answers in plain words. The terminal, the report and summary.json all take them from here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from cellfield.analysis.alarm_log import AlarmLog
from cellfield.estimation import Fit

# The factors on a cell's odds of being bad, per bad neighbour, that part the words.
_STRENGTHS = ((1.5, "Weakly"), (3.0, "Moderately"), (math.inf, "Strongly"))
# A band of shares wider than this holds almost anything.
_WIDE_BAND = 0.4


@dataclass(frozen=True)
class Finding:
    """One question, its answer in a few words, and a sentence or two that back it."""

    question: str
    answer: str
    detail: str
    tone: Literal["plain", "attention", "unanswered"] = "plain"


def coupling_finding(fit: Fit, learnt: bool) -> Finding:
    network, coupling = fit.model.network, fit.coupling
    question = "Do cells affect each other?"
    if not network.n_edges:
        cause = "No pair of cells clearly moves together." if learnt else "No cell has a neighbour."
        hint = "Give a neighbour list, a site column or coordinates."
        return Finding(question, "Not estimable", f"{cause} {hint}", "unanswered")
    if not coupling.identified:
        return Finding(question, "The data cannot tell", coupling.reason, "unanswered")
    sites_only = bool(network.within_site.all())
    # A neighbour's turn from good to bad moves a cell's log-odds by 4J.
    odds, low, high = (math.exp(4 * value) for value in (coupling.estimate, coupling.low, coupling.high))
    detail = (
        f"When {'another cell of its site' if sites_only else 'a neighbour'} is bad, a cell's odds of being "
        f"bad at the same load are {odds:,.2f} times as high (95% interval {low:,.2f} to {high:,.2f})."
    )
    if coupling.low <= 0 <= coupling.high:
        return Finding(question, "No effect that can be told from zero", detail)
    if learnt:
        # Edges that were picked for moving together would do so even by chance, so no strength is claimed.
        answer = f"{network.n_edges:,} of the pairs of cells seem to"
        caveat = (
            "These neighbours were learnt from the same data, which overstates their coupling, and a few may "
            "be chance. Give a neighbour list, a site column or coordinates to measure it."
        )
        return Finding(question, answer, caveat)
    if coupling.high < 0:
        return Finding(question, "Neighbours tend to be in opposite states", detail)
    strength = next(word for limit, word in _STRENGTHS if odds < limit)
    if not fit.spreads:
        caveat = "That may be a cause that the site's cells share, so it does not show that trouble spreads."
        manner = f" {strength.lower()}" * sites_only
        return Finding(question, f"The cells of a site move together{manner}", f"{detail} {caveat}")
    answer = f"{strength}: a bad neighbour multiplies the odds by {odds:,.{int(odds < 10)}f}"
    caveat = "A cause that one region shares, and that the load does not show, would look the same."
    return Finding(
        question,
        answer,
        f"{detail} {caveat}",
    )


def verdict(findings: Iterable[Finding]) -> str:
    """A line for each question and its answer."""
    return "\n".join(f"{finding.question} {finding.answer}." for finding in findings)


def alarm_finding(log: AlarmLog) -> Finding:
    question = "When was the network unusual?"
    total, alarms = len(log.scores), int(log.scores["alarm"].sum())
    chance = log.false_alarm_rate * len(log.scores)
    tally = (
        f"{alarms:,} of {total:,} {log.clock.unit}s raised an alarm. "
        f"Chance alone would raise around {chance:,.0f}."
    )
    clear = log.incidents.filter("clear")
    if clear.is_empty():
        if alarms > 3 * chance + 2:
            return Finding(question, "Often, though no one incident stands out", tally, "attention")
        return Finding(question, "No incident stands out", tally)
    first = clear.row(0, named=True)
    others = f", and {len(clear) - 1} more" if len(clear) > 1 else ""
    answer = log.clock.span(first["start"], first["end"]) + others
    return Finding(question, answer, f"{first['explanation']} In all, {tally}", "attention")


def status_finding(log: AlarmLog, rows: Sequence[int], incidents: pl.DataFrame) -> Finding:
    """About these `rows` of the log, which hold these `incidents`."""
    question, clock = "Is the network healthy?", log.clock
    last = clock.span(*[clock.labels[rows[-1]]] * 2).lower()
    span = f"in the {len(rows):,} {clock.unit}s to {last}" if len(rows) > 1 else f"at {last}"
    if not incidents.is_empty():
        answer = f"Alarm: {len(incidents):,} incident{'s' * (len(incidents) > 1)} {span}"
        return Finding(question, answer, incidents["explanation"][0], "attention")
    judged = log.scores[list(rows)].drop_nulls("expected_share")
    if judged.is_empty():
        return Finding(question, f"Not judged {span}", "Too few cells have counters.", "unanswered")
    seen, expected = (judged[name].to_numpy().mean() for name in ("observed_share", "expected_share"))
    detail = f"{seen:.1%} of cells were bad, and {expected:.1%} were expected."
    return Finding(question, f"No alarm {span}", detail)


def drift_finding(reasons: Sequence[str], changes: Sequence[str]) -> Finding:
    question = "Does the model still fit?"
    if reasons:
        advice = "Run `cellfield analyze` on recent weeks, and go on with its model."
        return Finding(question, "No: refit it", " ".join([*reasons, advice, *changes]), "attention")
    return Finding(
        question, "No sign of drift so far", " ".join(changes) or "Its cells and the export's are the same."
    )


def qualified(finding: Finding, fit: Fit) -> Finding:
    """An answer is often quoted alone, so it says itself when it rests on too few data."""
    if finding.tone != "unanswered" and any(note.code == "too_few_data" for note in fit.notes):
        return replace(finding, answer=f"{finding.answer} (unreliable: too few data)")
    return finding


def trust_finding(fit: Fit) -> Finding:
    question = "How far can this be trusted?"
    notes, check = {note.code: note.text for note in fit.notes}, fit.check
    if check is None or "too_few_data" in notes:
        reason = notes.get("too_few_data", "There is too little history to hold some back for a test.")
        return Finding(question, "Little: there are too few data", reason, "attention")
    detail = (
        f"On time held back from the fit, the share of bad cells fell in the model's band "
        f"{check.coverage:.0%} of the time, against the {check.nominal_coverage:.0%} that it should."
    )
    if "separated" in notes:
        return Finding(
            question, "With care: the states follow from the data given", notes["separated"], "attention"
        )
    if check.fits_badly:
        warning = "Treat the alarms and any headroom as rough."
        return Finding(question, "With care: the model fits badly", f"{detail} {warning}", "attention")
    width = float(np.nanmean(check.high - check.low))
    if width > _WIDE_BAND:
        warning = f"But the band spans {100 * width:.0f} points on average, so it tests little."
        return Finding(question, "It passed its test, but only with a wide band", f"{detail} {warning}")
    return Finding(question, "The model passed its test on unseen time", detail)
