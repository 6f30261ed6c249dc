"""Times that are counted from a start, such as 00:01:30 or 1h 30m, and have no date."""

import re
from itertools import pairwise

_DAY_MS = 86_400_000
# Time since a start, as pandas, Python, PostgreSQL, Excel and ISO 8601 write it, or with units: 1h 30m.
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)"
_DURATIONS = (
    re.compile(rf"(?:{_AMOUNT} days?,? ?)?(?:\+?{_AMOUNT}:(\d\d)(?::{_AMOUNT})?)?"),
    re.compile(
        rf"p?(?:{_AMOUNT} ?d ?)?t?(?:{_AMOUNT} ?h(?:ours?|r)? ?)?(?:{_AMOUNT} ?m(?:in(?:ute)?s?)? ?)?"
        rf"(?:{_AMOUNT}(?: ?s(?:ec(?:ond)?s?)? ?|$))?(?:{_AMOUNT} ?ms)?"
    ),
)


def as_elapsed(texts: list[str], notes: list[str]) -> list[int | None] | None:
    """Durations as a counter of seconds, or of milliseconds if they need those. None for any other column."""
    found: dict[str, int] = {}
    for text in texts:
        with_points = re.sub(r"(?<=\d),(?=\d)", ".", text)
        match = next(filter(None, (pattern.fullmatch(with_points) for pattern in _DURATIONS)), None)
        if match and any(match.groups()):
            amounts = zip(match.groups("0"), (_DAY_MS, 3_600_000, 60_000, 1000, 1), strict=False)
            found[text] = round(sum(float(amount) * unit_ms for amount, unit_ms in amounts))
    ticks = sorted(set(found.values()))
    steps = [later - earlier for earlier, later in pairwise(ticks)]
    has_fractions = any(tick % 1000 for tick in ticks)
    if all(re.fullmatch(r"[\d.,]+", text) for text in found):
        # Bare fractions are seconds if they fill most of an even grid, as measurements do not.
        is_elapsed = has_fractions and len(steps) > 1 and sum(steps) < 2 * min(steps) * len(steps)
    elif ticks[-1] <= _DAY_MS and all(re.fullmatch(r"[\d:.,]+|\d+ ?h", text) for text in found):
        # 14:00 is a time of day whose date is missing. A recording has seconds, and must not pass midnight.
        is_elapsed = any(tick % 60_000 for tick in ticks) and 0 < max(steps, default=0) < _DAY_MS / 2
    else:
        is_elapsed = ticks[-1] < 2**62
    if not is_elapsed:
        return None
    unit_ms, unit = (1, "milliseconds") if has_fractions else (1000, "seconds")
    notes.append(f"The times are durations, and were read as a counter of {unit}.")
    return [found[text] // unit_ms if text in found else None for text in texts]
