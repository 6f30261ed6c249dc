"""One PM XML file's values, by 3GPP TS 32.435, TS 28.532 or TS 32.401, or by Nokia's OMeS."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from cellfield.tables.formats.markup import local_name, xml_elements

_DURATION = re.compile(r"P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.0*)?S)?")


class ObjectValues(NamedTuple):
    """What one object measured in one period."""

    period: tuple[str, str, str]
    site: str
    cell: str
    values: list[tuple[str, str]]
    suspect: bool = False
    prefix: str = ""  # the part of the file's dnPrefix that the names lack


def _read_3gpp(path: Path) -> Iterator[ObjectValues]:
    """A 3GPP file's values, whether listed in `measResults` or given one by one in `r` elements."""
    site, period = "", None
    types: dict[str, str] = {}
    sender = prefix = unused = ""
    owners = ("fileSender", "managedElement", "measEntity")
    others = ("fileHeader", "granPeriod", "measType", "measTypes", "measValue", "measInfo")
    for tag, element in xml_elements(path, *owners, *others):
        if tag == "fileHeader":
            prefix = element.get("dnPrefix", "")
        elif tag in owners:
            site = element.get("localDn") or element.get("userLabel") or element.get("senderName") or sender
            sender = site if tag == "fileSender" else sender
            site, unused = _element_name(prefix, site)
        elif tag == "granPeriod":
            period = _period(element.get("endTime", ""), element.get("duration", ""), is_end=True)
        elif tag == "measInfo":
            period, types = None, {}
        elif tag == "measType":
            types[element.get("p") or str(len(types) + 1)] = (element.text or "").strip()
        elif tag == "measTypes":
            types = {str(place): name for place, name in enumerate((element.text or "").split(), 1)}
        elif period is None:
            raise ValueError(f"the result on line {element.sourceline} has no granPeriod")
        else:
            cell = _object_name(site, element.get("measObjLdn", ""))
            suspect = _is_true(element.findtext("{*}suspect"))
            yield ObjectValues(period, site, cell, _counter_values(element, types), suspect, unused)


def _read_mdc(path: Path) -> Iterator[ObjectValues]:
    """The values in the older format of TS 32.401 and TS 32.104, whose tags are abbreviations."""
    texts: dict[str, str] = {}
    types: dict[str, str] = {}
    for tag, element in xml_elements(path, "sn", "neun", "nedn", "mts", "gp", "mt", "mv", "mi", "md"):
        if tag == "mt":
            types[element.get("p") or str(len(types) + 1)] = (element.text or "").strip()
        elif tag == "mi":
            texts, types = texts | {"mts": "", "gp": ""}, {}
        elif tag == "md":
            texts |= {"neun": "", "nedn": ""}
        elif tag != "mv":
            texts[tag] = (element.text or "").strip()
        elif not (texts.get("mts") and texts.get("gp")):
            raise ValueError(f"the result on line {element.sourceline} has no time (mts) or period (gp)")
        else:
            # The time is the period's end, as in 20200518160000Z.
            end = re.sub(r"^(\d{8})(?=\d)", r"\1T", texts["mts"])
            period = _period(end, f"PT{texts['gp']}S", is_end=True)
            name = texts.get("nedn") or texts.get("neun") or texts.get("sn", "")
            site = re.sub(r".*,(?=MeContext=)", "", name)
            cell = _object_name(site, (element.findtext("{*}moid") or "").strip())
            suspect = _is_true(element.findtext("{*}sf"))
            yield ObjectValues(period, site, cell, _counter_values(element, types), suspect)


def _is_true(flag: str | None) -> bool:
    return (flag or "").strip().lower() not in ("", "false", "0")


def _element_name(prefix: str, local: str) -> tuple[str, str]:
    """A site's name, and the file's `prefix` if the name has none of it.

    The whole name is the prefix and then the local name. Many elements are locally just ManagedElement=1.
    """
    if "MeContext=" in local:
        return local, ""
    if context := re.search(r"MeContext=[^,]+", prefix):
        return ",".join(filter(None, [context[0], local])), ""
    if re.fullmatch(r"((\w+=)?\d{1,2},?)?", local):
        return ",".join(filter(None, [prefix, local])), ""
    return local, prefix


def _object_name(site: str, name: str) -> str:
    """An object's name made unique: preceded by as much of its site's name as it does not repeat."""
    parts = site.split(",") if site else []
    for start in range(len(parts)):
        if f",{','.join(parts[start:])}," in f",{name},":
            return ",".join([*parts[:start], name])
    return ",".join([*parts, name])


def _counter_values(result: etree._Element, types: dict[str, str]) -> list[tuple[str, str]]:
    listed = (result.findtext("{*}measResults") or "").split()
    found = {str(place): text for place, text in enumerate(listed, 1)} or {
        r.get("p") or str(place): (r.text or "").strip()
        for place, r in enumerate(result.iterchildren("{*}r"), 1)
    }
    # Without a number on each, nothing shows which value is missing.
    is_short = 0 < len(found) < len(types) and result.find("{*}r[@p]") is None
    if is_short or found.keys() - types.keys():
        raise ValueError(
            f"the results on line {result.sourceline} do not match the {len(types)} counters' names"
        )
    return [(types[place], text) for place, text in found.items()]


def _read_omes(path: Path) -> Iterator[ObjectValues]:
    for tag, element in xml_elements(path, "PMMOResult", "PMSetup"):
        if tag == "PMSetup" or (setup := element.getparent()) is None:
            continue
        period = _period(setup.get("startTime", ""), f"PT{setup.get('interval')}M", is_end=False)
        names = [
            (mo.findtext("{*}DN") or mo.findtext("{*}localMoid") or "").strip().removeprefix("DN:")
            for mo in element.iterchildren("{*}MO")
        ]
        # Some of a cell's measurements name its operator as a further object, and some do not.
        cell = ",".join(names[:1] + [name for name in names[1:] if "MCC-" not in name])
        station = re.match(r".*?BTS-[^/]+", cell)
        values = [
            (local_name(counter), (counter.text or "").strip())
            for group in element
            if local_name(group) != "MO"
            for counter in group.iterchildren(etree.Element)
        ]
        yield ObjectValues(period, station[0] if station else "", cell, values)


@lru_cache(maxsize=256)
def _period(stamp: str, duration: str, *, is_end: bool) -> tuple[str, str, str]:
    """A period's start, end and length in seconds, from one of its ends and an ISO 8601 duration."""
    parts = _DURATION.fullmatch(duration.strip())
    days, hours, minutes, seconds = map(int, parts.groups("0")) if parts else (0, 0, 0, 0)
    length_s = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if not 0 < length_s < 10**8:
        raise ValueError(f'"{duration}" is not the length of a period')
    moment = datetime.fromisoformat(stamp.strip()).replace(microsecond=0)
    start = moment - timedelta(seconds=length_s * is_end)
    # Periods follow the clock, but an element may close one a few seconds off.
    step_s = min(length_s, 3600)
    late_s = (start.minute * 60 + start.second + step_s // 2) % step_s - step_s // 2
    if abs(late_s) <= min(60, length_s / 15):
        start -= timedelta(seconds=late_s)
    return start.isoformat(), (start + timedelta(seconds=length_s)).isoformat(), str(length_s)


# The reader for each root element.
READERS = {"measCollecFile": _read_3gpp, "measDataFile": _read_3gpp, "mdc": _read_mdc, "OMeS": _read_omes}
