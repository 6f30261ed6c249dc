"""The answers of a stress test in plain words."""

import math
from dataclasses import replace

import numpy as np

from cellfield.capacity.busy_hour import Reference
from cellfield.capacity.refusal import HEADROOM_QUESTION
from cellfield.capacity.stress_test import StressAnswers
from cellfield.capacity.tipping import ABRUPT_GROWTH
from cellfield.capacity.weakest_region import Region
from cellfield.capacity.what_if import ScenarioResult
from cellfield.core.results import ANSWER_WIDTH, Finding, Tone, qualified
from cellfield.core.wording import counted, examples, listed, percent
from cellfield.workflows.stress.back_test_findings import back_test_finding

_NAMES_SHOWN = 7
# A benefit or a harm of fewer cells than this is not worth acting on.
_NEGLIGIBLE_CELLS = 0.05
# Less headroom than this is soon gone.
_LITTLE_HEADROOM = 0.1
# With fewer cells than this, rounding to whole ones can double a tenth of them, or hide it.
_FEWEST_TO_COUNT = 20


def stress_findings(study: StressAnswers) -> dict[str, Finding]:
    """By topic: headroom, tipping, weakest and relief.

    A scenario comes before those, and if trouble spreads between sites, cascade comes after. Last is
    trust, unless the model was given, or saved without a back-test.
    """
    headroom = _with_hour(_headroom(study), study.basis.reference)
    headroom = _marked_if_unseen(headroom, headroom_is_unseen(study))
    findings = {
        "headroom": replace(headroom, detail=" ".join([headroom.detail, *_own_headrooms(study)])),
        "tipping": _tipping(study),
        "weakest": _weakest(study),
        "relief": _relief(study),
    }
    if study.basis.spreads:
        findings["cascade"] = _cascade(study.cascade)
    if study.scenario:
        findings = {"scenario": _scenario(study.scenario, int(study.basis.counted.sum()))} | findings
    basis = study.basis
    findings = {
        topic: _with_doubt(
            finding,
            basis.states_doubt if topic == "tipping" and study.tipping and basis.uses_kpis else basis.doubt,
        )
        for topic, finding in findings.items()
    }
    if basis.growth_error:
        findings["trust"] = back_test_finding(basis.back_test, headroom_is_unseen(study), basis.doubt)
    return findings


def relief_helps(study: StressAnswers) -> bool:
    """Whether relieving the best cells is worth acting on."""
    benefits = study.relief.sets.filter(goal="bad_cells")["bad_cells"]
    return not benefits.is_empty() and bool(benefits[-1] >= _NEGLIGIBLE_CELLS)


def headroom_is_unseen(study: StressAnswers) -> bool:
    """Whether the headroom ends at loads that the history does not hold."""
    curve = study.curve
    if curve.headroom is None:
        return curve.reference_share <= curve.limit < 1 and study.basis.is_unseen_growth(curve.growth[-1])
    return study.basis.is_unseen_growth(curve.headroom)


def stress_notes(study: StressAnswers) -> list[str]:
    """Sentences on what the results assume, and on the cells that they leave out."""
    neighbours = ", as do bad neighbours" * study.basis.spreads
    notes = [f"These results assume that load causes the trouble that comes with it{neighbours}."]
    if study.basis.predictor is None:
        notes.append(
            "This model was saved without its KPIs, so the results come from its states alone. They were not "
            "back-tested, and can be far too high for cells that were never bad. A new analysis mends that."
        )
    elif study.basis.uses_kpis:
        notes.append("Chances come from how far each cell's predicted KPIs lie from the rule's limits.")
    elif study.basis.growth_error:
        notes.append(
            "Chances come from the states alone, which do not show how far a good cell is from its limit."
        )
    if study.assumed:
        notes.append(
            f"In the fit, these cells do not get worse with load: {listed(study.assumed, _NAMES_SHOWN)}. "
            "So that they hide no congestion, they were made to respond as the others typically do. None is "
            "ranked for relief."
        )
    if len(left_out := np.flatnonzero(~study.basis.counted)):
        names = examples([study.basis.model.network.names[cell] for cell in left_out])
        notes.append(
            f"Cells that are not counted: {len(left_out):,} ({names}). They have no load in this hour or no "
            "state, have stopped reporting, or were often bad before the last week and never in it."
        )
    return notes


def _headroom(study: StressAnswers) -> Finding:
    question, curve, n_cells = HEADROOM_QUESTION, study.curve, int(study.basis.counted.sum())
    now, limit, last = _in_cells(n_cells, curve.reference_share, curve.limit, curve.expected[-1])
    today = f"In {study.basis.reference.description}, {_bad_cells(now, n_cells)}."
    if curve.limit >= 1:
        return Finding(question, "None: nearly all cells are bad already", today, "attention")
    if curve.reference_share > curve.limit:
        needed = "No cut in load" if curve.headroom is None else f"A cut of {-curve.headroom:.0%} in load"
        detail = f"{today} {needed} brings that down to your limit of {percent(curve.limit)}."
        return Finding(question, "None: the limit is passed already", detail, "attention")
    top = curve.growth[-1]
    if curve.headroom is None:
        change = f"Even {top:.0%} more load only makes that {last}."
        return Finding(question, f"More than {top:.0%}", f"{today} {change}")
    low, high = curve.headroom_range
    ends = dict.fromkeys([f"{low or 0:.0%}", f"over {top:.0%}" if high is None else f"{high:.0%}"])
    rise = f"another {percent(curve.limit - curve.reference_share)} of all cells"
    detail = f"{today} A growth of {' to '.join(ends)} makes that {limit}, which is {rise}."
    tone: Tone = "attention" if curve.headroom < _LITTLE_HEADROOM else "plain"
    return Finding(question, f"About {curve.headroom:.0%} more", detail, tone)


def _with_hour(headroom: Finding, reference: Reference) -> Finding:
    """Says why, if the headroom is not the busy hour's."""
    if reference.instead_of is None:
        return headroom
    return replace(
        headroom,
        answer=f"{headroom.answer} at {reference.hour:02d}:00, the hour with the least room",
        detail=f"{headroom.detail} At {reference.instead_of:02d}:00 there is more load, but more room too.",
    )


def _in_cells(n_cells: int, *shares: float) -> list[str]:
    """Shares as whole cells, or as percentages in a small network."""
    return [percent(share) if n_cells < _FEWEST_TO_COUNT else f"{share * n_cells:,.0f}" for share in shares]


def _bad_cells(amount: str, n_cells: int) -> str:
    """A clause on an `amount` from `_in_cells`."""
    some = "hardly any" if amount in ("0", "0%") else f"about {amount}" if amount[0].isdigit() else amount
    return f"{some} of the {n_cells:,} cells {'is' if amount == '1' else 'are'} bad"


def _about(cells: float, noun: str = "cell") -> str:
    """An expected number of cells, in whole ones."""
    return f"about {counted(round(cells), noun)}" if cells > 0.5 else f"less than one {noun}"


def _of_them(cells: float | None, words: str) -> str:
    return f", {cells:,.0f} of them {words}" if cells is not None and cells > 0.5 else ""


def _own_headrooms(study: StressAnswers) -> list[str]:
    """Sentences on the cells that are exhausted in their own busy hours, and on the next one to be."""
    basis, predictor = study.basis, study.basis.predictor
    if predictor is None or not basis.has_own_hours:
        return []
    growth, is_limited = predictor.headrooms
    is_bad, sentences = study.chances > 0.5, []
    if count := np.count_nonzero(is_bad & is_limited):
        cells = "1 cell is" if count == 1 else f"{count:,} cells are"
        sentences.append(f"Already, {cells} overloaded in {'its' if count == 1 else 'their'} own busy hour.")
    if count := np.count_nonzero(is_bad & ~is_limited):
        sentences.append(f"Load does not explain {counted(int(count), 'mostly bad cell')}.")
    if len(coming := np.flatnonzero(basis.counted & ~is_bad & (growth >= 0))):
        first = coming[np.argmin(growth[coming])]
        name = basis.model.network.names[first]
        sentences.append(f"{name} is next to run out, at {_growth_in_words(growth[first])}.")
    return sentences


def _tipping(study: StressAnswers) -> Finding:
    question, tipping, unseen = "Does it tip into a lasting jam?", study.tipping, study.basis.is_unseen_growth
    if tipping is None:
        reason = "The data do not clearly show that a bad cell makes cells at other sites worse."
        return Finding(question, "No sign of a tipping point", reason)
    if tipping.kind != "hysteresis":
        detail = (
            f"Where it worsens fastest, at {_growth_in_words(tipping.steepest_at)} than now, another "
            f"{ABRUPT_GROWTH:.0%} of load turns {tipping.steepest_rise:.0%} of cells bad. The network "
            "recovers along the same curve."
        )
        answer = "No: it worsens gradually" if tipping.kind == "gradual" else "No, but it worsens abruptly"
        return _marked_if_unseen(Finding(question, answer, detail), unseen(tipping.steepest_at))
    tips, recovers = tipping.tips_at, tipping.recovers_at
    answer = (
        "Not by load alone, but a jam would last" if tips is None else f"Yes, at {_growth_in_words(tips)}"
    )
    recovery = (
        "no cut in load ends it" if recovers is None else f"it recovers only at {_growth_in_words(recovers)}"
    )
    detail = f"Once it has tipped, {recovery}. The data do not tell how many hours either change takes."
    beyond = any(unseen(growth) for growth in (tips, recovers) if growth is not None)
    return _marked_if_unseen(Finding(question, answer, detail, "attention"), beyond)


def _weakest(study: StressAnswers) -> Finding:
    question, region = "Where is it weakest?", study.weakest
    harm = f"It turns {_about(region.bad_cells, 'more cell')} bad{_of_them(region.outside, 'elsewhere')}."
    detail = f"This is where {_increase(region)} does most harm. {harm}"
    cells = listed(region.cells, _NAMES_SHOWN, ANSWER_WIDTH)
    answer = cells if region.bad_cells > _NEGLIGIBLE_CELLS else "Nowhere in particular"
    return _marked_if_unseen(Finding(question, answer, detail), region.beyond_seen)


def _cascade(cascade: Region | None) -> Finding:
    question = "Can extra load in one place do more harm elsewhere?"
    if cascade is None:
        return Finding(question, "No such place was found", "That holds even with a region's load tripled.")
    answer = f"Yes, at {listed(cascade.cells, _NAMES_SHOWN, ANSWER_WIDTH)}"
    detail = (
        f"The least that does so is {_increase(cascade)}. It turns {_about(cascade.outside or 0)} bad "
        "elsewhere, and fewer there."
    )
    return _marked_if_unseen(Finding(question, answer, detail), cascade.beyond_seen)


def _relief(study: StressAnswers) -> Finding:
    question, relief = "Which cells should be relieved first?", study.relief
    chosen = relief.sets.filter(goal="bad_cells")
    handing = ", and handing it to their neighbours," if relief.hand_over else ""
    action = f"Cutting these cells' load by {relief.cut:.0%}{handing}"
    if not relief_helps(study):
        return Finding(question, "None would help much", f"{action} removes next to no bad cells.")
    all_of_them = chosen.row(-1, named=True)
    bad = _about(study.curve.reference_share * study.basis.counted.sum(), "bad cell")
    cured = _about(all_of_them["bad_cells"], "bad cell") + _of_them(all_of_them["knock_on"], "elsewhere")
    detail = f"{action} cures {cured}. In {study.basis.reference.description} the network has {bad}."
    finding = Finding(question, listed(chosen["cell"].to_list(), _NAMES_SHOWN, ANSWER_WIDTH), detail)
    return _marked_if_unseen(finding, all_of_them["beyond_seen"])


def _scenario(outcome: ScenarioResult, n_cells: int) -> Finding:
    before, after, low, high = _in_cells(
        n_cells, outcome.share_before, outcome.share, outcome.low, outcome.high
    )
    against = "as" if before == after else f"against {before}"
    answer = f"{_bad_cells(after, n_cells).capitalize()}, {against} without it"
    detail = f"On nine days in ten, it is {' to '.join(dict.fromkeys([low, high]))}."
    if outcome.changed < outcome.cells.height and outcome.outside is None:
        detail += " The data show no clear knock-on effects, so cells that keep their load stay as they were."
    elif outcome.outside and abs(outcome.outside) > 0.5:
        turn = "bad" if outcome.outside > 0 else "good"
        detail += f" Of the cells that keep their load, it turns about {abs(outcome.outside):,.0f} {turn}."
    return _marked_if_unseen(Finding("What does your scenario do?", answer, detail), outcome.beyond_seen)


def _marked_if_unseen(finding: Finding, beyond_seen: bool) -> Finding:
    return replace(finding, answer=finding.answer + " (beyond the loads seen)" * bool(beyond_seen))


def _with_doubt(finding: Finding, doubt: str) -> Finding:
    """With both caveats in one pair of brackets."""
    finding = qualified(finding, doubt)
    return replace(finding, answer=finding.answer.replace(") (unreliable", ", and unreliable"))


def _growth_in_words(growth: float) -> str:
    size = f"{abs(growth):.0%}" if abs(growth) > 0.005 else "under 1%"
    return f"{size} {'more' if growth >= 0 else 'less'} load"


def _increase(region: Region) -> str:
    amount = f"{region.extra:,.0f}" if region.extra >= 100 else f"{region.extra:.3g}"
    growth = f" ({region.growth:.0%} more)" if math.isfinite(region.growth) else ""
    return f"an extra load of {amount}{growth}"
