"""Time stamps as exports spell them. Whether the day or the month is first is decided for a whole column."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date, datetime, timedelta, timezone
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from cellfield.core.errors import InputError, option
from cellfield.tables.parsing.durations import as_elapsed

# Joins a date column to its hour and minute columns.
JOINER = "\x1f"
_DAY_FIRST, _MONTH_FIRST = option("day_first", True), option("day_first", False)
_EXCEL_EPOCH = datetime(1899, 12, 30)
# How the months' names begin in English, German, French, Spanish, Portuguese, Italian, Dutch and Russian.
_MONTHS = (
    *("jan|ene|gen|jän|янв", "f[eé][bv]|фев", "m[aä]r|mr[zt]|maa|мар", "a[pbv]r|апр", "ma[yig]|mei|ма[йя]"),
    *("jun|juin|giu|июн", "jul|juil|lug|июл", "aug|ago|ao[uû]|авг", "se[pt]|сен", "o[cktu]t|окт", "nov|ноя"),
    "d[eéi][cz]|дек",
)
# Other spellings, in lower case, and those that the patterns below know.
_RESPELT = [
    (re.compile(pattern), usual)
    for pattern, usual in {
        r"[\u200e\u200f]|^=?[\"'\s]+|[\"'\s]+$": "",
        r"\[[a-z_/]+\]$|\b(uhr|hrs)$": "",
        r"\(((?:utc|gmt|dst)[^)]*)\)": r" \1",
        r" (?:at|@|klo|kl\.|г\.|um|à) ": " ",
        r"([ap])\. m\.": r"\1m",
        r"(?:上午|午前|오전) ?([\d:]+)": r"\1 am",
        r"(?:下午|午後|오후) ?([\d:]+)": r"\1 pm",
        # A period is known by its start.
        r"^(.{8,}:\d\d) ?(?:-|~|–|to) ?\d{1,4}[-/.]\d\d?[-/.]\d{1,4} [\d:]+$": r"\1",
        r" +": " ",
    }.items()
]
# The day on which spreadsheets and databases put a time of day.
NO_DAY = (
    r"(?:1899-12-3\d|3[01].12.1899|12/3[01]/1899|1900-01-0[01]|0?[01].0?[01].1900|1970-01-01|1904-01-01) "
)
_WEEKDAY = re.compile(r"\(?\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b[.,)]*")
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. 年년]+(\d{1,2}|[^\W\d]{3,10})(?:st|nd|rd|th)?[-/., 月월]+"
    r"(\d{4}|\d{1,2})(?!\d)[日일.]?"
)
_ISO = re.compile(r"(\d{4})-(\d\d)-(\d\d) ([01]\d|2[0-3]):([0-5]\d)(?::00(?:\.0+)?)?")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)")
_CLOCK = re.compile(
    r"(?P<hour>\d{1,2}?)(?:[:.h时]?(?P<minute>\d\d)(?:[:.分]?(?P<second>\d\d(?:[.,]\d+)?))?)?[h时分秒]?"
    r" ?(?P<half>[ap]\.?m\.?)?"
    r" ?(?P<utc>z|utc|gmt)?(?: ?(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?(?::00)?)?"
    r"(?: ?(?:[a-z]{2,4}t|ms[kd]|wib|wita))?"  # DST, CEST and the like name the local clock.
)
# With no T before it, 08:00-09:00 is a range and not a time with an offset. So is 08:00:00-09:00:00.
_RANGE = re.compile(r"^(\d\d?:\d\d(:\d\d)?) ?(?:-|~|–|to) ?\d\d?:\d\d(?(2):\d\d)$")


class _Stamp(NamedTuple):
    """A stamp whose date is three numbers in one of some `orders`, such as "dmy"."""

    numbers: tuple[int, ...]
    orders: tuple[str, ...]
    clock: timedelta
    zone: timezone | None = None


def parse_stamps(
    texts: Sequence[str], day_first: bool | None, notes: list[str]
) -> tuple[Sequence[datetime | int | None], bool | None]:
    """A column's distinct texts as datetimes, a counter's ints, or None; and whether days come first."""
    cleaned = list(map(_normalise, texts))
    parsed = [_parse_stamp(text) for text in _insert_separators(cleaned)]
    counters = [int(m[1]) if (m := re.fullmatch(r"(-?\d{1,18})(\.0*)?", text)) else None for text in cleaned]
    whole = [(text, stamp) for text, stamp, n in zip(cleaned, parsed, counters, strict=True) if n is not None]
    has_dates = any(stamp and counter is None for stamp, counter in zip(parsed, counters, strict=True))
    if not has_dates and (elapsed := as_elapsed(cleaned, notes)):
        return elapsed, day_first
    # Five digits could be Excel's days, but without fractions they may as well be a counter.
    if not has_dates and not all(stamp and len(text) >= 7 for text, stamp in whole):
        return counters, day_first
    by_text = zip(texts, parsed, strict=True)
    ambiguous = {text: stamp for text, stamp in by_text if stamp and len(stamp.orders) > 1}
    order = _choose_date_order(ambiguous, day_first, notes) if ambiguous else ""
    values = _without_noise([stamp and _as_datetime(stamp, order) for stamp in parsed])
    return values, {"dmy": True, "mdy": False}.get(order, day_first)


def has_date(text: str) -> bool:
    """Whether a text names a day, and not just an hour."""
    return not re.match(NO_DAY, text) and _parse_stamp(_normalise(text)) is not None


def _without_noise(stamps: list[datetime | None]) -> list[datetime | None]:
    """The stamps to the nearest second, unless they follow each other more closely than that throughout."""
    if not any(stamp and stamp.microsecond for stamp in stamps):
        return stamps
    rounded = [stamp and (stamp + timedelta(seconds=0.5)).replace(microsecond=0) for stamp in stamps]
    seconds = sorted({stamp.replace(tzinfo=None) for stamp in rounded if stamp})
    steps = [(later - earlier).total_seconds() for earlier, later in pairwise(seconds)]
    is_dense = len(seconds) < len(set(stamps) - {None}) and median(steps or [1]) == 1
    return stamps if is_dense else rounded


def _normalise(text: str) -> str:
    """A stamp in lower case, with local spellings replaced by those that the patterns know."""
    if _ISO.fullmatch(text):
        return text
    parts = unicodedata.normalize("NFKC", text).lower().split(JOINER)
    for pattern, usual in _RESPELT:
        parts = [pattern.sub(usual, part) for part in parts]
    if len(parts) > 2 and re.fullmatch(r"20\d\d", parts[0]):
        parts[:3] = ["-".join(parts[:3])]  # The year, the month and the day each have a column.
    return JOINER.join(parts)


def _insert_separators(texts: list[str]) -> list[str]:
    """The texts, with separators put in if all their numbers are like DDMMYYYYHH, or all like YYMMDDHH."""
    numbers = {text: m[1] for text in texts if (m := re.fullmatch(r"(\d{7,14})(\.0|\x1f.*)?", text))}
    # A spreadsheet drops the leading zero.
    width = (max(map(len, numbers.values()), default=0) + 1) // 2 * 2
    hour, sixty = r"(?:[01]\d|2[0-4])", r"(?:[0-5]\d)"
    layouts = [rf"(\d\d)(\d\d)(20\d\d)({hour}{sixty}{{0,2}})?"]
    if not all(map(_parse_stamp, numbers)):
        layouts.append(rf"(\d\d)(\d\d)(\d\d)({hour}{sixty}{{0,2}})")
    for layout in layouts:
        spaced = {
            text: m.expand(r"\1/\2/\3 \4") + text[len(digits) :].removeprefix(".0")
            for text, digits in numbers.items()
            if (m := re.fullmatch(layout, digits.zfill(width)))
        }
        stamps = (_parse_stamp(spaced.get(text, "")) for text in numbers)
        if all(stamp and any(_as_date(stamp.numbers, order) for order in stamp.orders) for stamp in stamps):
            return [spaced.get(text, text) for text in texts]
    return texts


def _parse_stamp(text: str) -> _Stamp | None:
    if iso := _ISO.fullmatch(text):
        *day, hour, minute = map(int, iso.groups())
        return _Stamp(tuple(day), ("ymd",), timedelta(hours=hour, minutes=minute))
    text, *clock_parts = (part.strip() for part in text.split(JOINER))
    text = _WEEKDAY.sub("", text).strip()
    text = re.sub(r"^(\d\d?:[\d:]+(?: ?[ap]m)?)[ ,]+(.{6,})$", r"\2 \1", text)  # 14:00 13/04/2026
    text = re.sub(r"^(\d\d?)([a-z]{3})(\d)", r"\1-\2-\3", text)  # 13apr2026
    text = re.sub(r"^([a-z]{3} +\d\d?) (\d\d:.+) (\d{4})$", r"\1 \3 \2", text)  # apr 13 14:00 eet 2026
    stamp = _parse_date(text) or _parse_serial_number(text)
    if stamp is None or not clock_parts:
        return stamp
    # Excel keeps a time of day as a date in 1899, or as a fraction of a day.
    parts = [re.sub(rf"^{NO_DAY}|\.0$", "", part) for part in clock_parts]
    if re.fullmatch(r"0\.\d{3,}|0\.[1-9]|0\.[27]5", parts[0]):
        return stamp._replace(clock=timedelta(seconds=round(float(parts[0]) * 86400)))
    clock = _parse_clock(":".join(_RANGE.sub(r"\1", part).zfill(2) for part in parts))
    return clock and stamp._replace(clock=clock[0], zone=clock[1])


def _parse_date(text: str) -> _Stamp | None:
    match = _DATE.match(text) or _COMPACT_DATE.match(text)
    if not match:
        return None
    rest = _RANGE.sub(r"\1", text[match.end() :].strip()).lstrip(" ,t_:-")
    if match.re is _COMPACT_DATE:
        rest = re.sub(r"^\.|\.0$", "", rest)
    clock = _parse_clock(rest or "0")
    first, second, third = fields = match.groups()
    if not clock or any(field.isalpha() and not _month(field) for field in fields):
        return None
    orders: tuple[str, ...]
    if first.isalpha():
        orders = ("mdy",)
    elif len(first) == 4:
        orders = ("ymd",)
    elif second.isalpha():
        orders = ("dmy",)
    else:
        orders = ("dmy", "mdy") if len(third) == 4 else ("dmy", "mdy", "ymd")
    numbers = tuple(_month(field) if field.isalpha() else int(field) for field in fields)
    return _Stamp(numbers, orders, *clock)


def _month(name: str) -> int:
    """A month's number, or 0."""
    return next((number for number, start in enumerate(_MONTHS, 1) if re.match(start, name)), 0)


def _parse_serial_number(text: str) -> _Stamp | None:
    """Excel's count of days, or Unix time in any unit from seconds to nanoseconds."""
    if re.fullmatch(r"[345]\d{4}([.,]\d+)?", text):
        # Days with five or six decimals, as Excel shows them, are exact only to the minute.
        moment = _EXCEL_EPOCH + timedelta(minutes=round(float(text.replace(",", ".")) * 1440))
        zone = None
    elif re.fullmatch(r"1\d{9}(\d{3}){0,3}(\.\d+)?", text):
        seconds = float(f"{text[:10]}.{text[10:].replace('.', '')}")
        moment, zone = datetime(1970, 1, 1) + timedelta(seconds=seconds), timezone(timedelta(0))
    else:
        return None
    clock = moment - datetime(moment.year, moment.month, moment.day)
    return _Stamp((moment.year, moment.month, moment.day), ("ymd",), clock, zone)


def _parse_clock(text: str) -> tuple[timedelta, timezone | None] | None:
    match = _CLOCK.fullmatch(text)
    if not match:
        return None
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    zone_hours = int(match["zone_hours"] or 0)
    if hour > (12 if match["half"] else 24) or minute > 59 or second > 60 or zone_hours > 14:
        return None
    if match["half"]:
        hour = hour % 12 + 12 * match["half"].startswith("p")
    offset = timedelta(hours=zone_hours, minutes=int(match["zone_minutes"] or 0))
    zone = timezone(-offset if match["sign"] == "-" else offset) if match["sign"] or match["utc"] else None
    return timedelta(hours=hour, minutes=minute, seconds=second), zone


def _as_date(numbers: tuple[int, ...], order: str) -> date | None:
    year, month, day = (numbers[order.index(letter)] for letter in "ymd")
    try:
        return date(year + 2000 if year < 100 else year, month, day)
    except ValueError:
        return None


def _as_datetime(stamp: _Stamp, order: str) -> datetime | None:
    day = _as_date(stamp.numbers, order if len(stamp.orders) > 1 else stamp.orders[0])
    if day is None or day.year > 9000:
        return None
    return datetime(day.year, day.month, day.day, tzinfo=stamp.zone) + stamp.clock


def _choose_date_order(stamps: dict[str, _Stamp], day_first: bool | None, notes: list[str]) -> str:
    """Which order of day, month and year the column's all-number dates are in."""
    shown = {stamp.numbers: text.replace(JOINER, " ") for text, stamp in stamps.items()}
    orders = min((stamp.orders for stamp in stamps.values()), key=len)
    if day_first is not None:
        orders = ("dmy" if day_first else "mdy",)
    days = {order: {numbers: _as_date(numbers, order) for numbers in shown} for order in orders}
    readings = {o: sorted(filter(None, read.values())) for o, read in days.items() if all(read.values())}
    if not readings:
        reasons = [
            f'"{next(shown[numbers] for numbers, day in read.items() if not day)}" is not a date with the '
            f"{'day' if order == 'dmy' else 'month'} first"
            for order, read in days.items()
            if order != "ymd"
        ]
        advice = (
            "Spell the dates in one way." if day_first is None else f"Check {_DAY_FIRST} and {_MONTH_FIRST}."
        )
        raise InputError(f"{', and '.join(reasons)}. {advice}")
    if "ymd" in readings and len(readings) > 1 and len(shown) > 1:
        spans = {order: found[-1] - found[0] for order, found in readings.items()}
        if spans["ymd"] > min(spans.values()):
            del readings["ymd"]
    first = next(iter(readings))
    if all(days[order] == days[first] for order in readings):
        return first
    consecutive = [
        order
        for order, found in readings.items()
        if len(found) > 1 and median((later - earlier).days for earlier, later in pairwise(found)) == 1
    ]
    # Points between the numbers nearly always mean day first, unless that scatters a run of days.
    has_points = all(re.match(r"\D*\d+\.", text) for text in shown.values())
    if has_points and "dmy" in readings and ("dmy" in consecutive or not consecutive):
        return "dmy"
    example = next(text for numbers, text in shown.items() if len({days[o][numbers] for o in readings}) > 1)
    # With one stamp a date, twelve days and twelve months look alike.
    if len(consecutive) == 1 and len(stamps) >= 2 * len(shown) and len(shown) > 2:
        lead = {"d": "day", "m": "month", "y": "year"}[consecutive[0][0]]
        notes.append(
            f'Dates such as "{example}" were read with the {lead} first, which makes the days consecutive.'
        )
        return consecutive[0]
    raise InputError(
        f'The dates, such as "{example}", could have the day or the month first. '
        f"Give {_DAY_FIRST} or {_MONTH_FIRST}."
    )
