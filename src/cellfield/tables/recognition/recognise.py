"""Completing the options that read an export, and reading it with them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.errors import InputError, option, spelt
from cellfield.core.kpi_roles import ROLES, kpi_title, usual_limit, watched, weight_name
from cellfield.core.wording import examples
from cellfield.tables import guesses
from cellfield.tables.formats.connections import DatabaseFailure
from cellfield.tables.formats.database import is_database
from cellfield.tables.formats.opener import as_tuple
from cellfield.tables.headers import find
from cellfield.tables.observations import Observations
from cellfield.tables.parsing.time_columns import with_hour_by_values
from cellfield.tables.read import any_known, read_observations
from cellfield.tables.recognition.preview import Preview, first_rows, open_some
from cellfield.tables.recognition.roles import Kpi, RoleFinder
from cellfield.tables.recognition.times_and_cells import layout_of
from cellfield.tables.source import Source
from cellfield.tables.table import PLACES, Table
from cellfield.tables.vocabulary import entry, headers_for

# Each id that fails reads the exports once more.
MOST_CELL_IDS_TRIED = 4
# With one unknown term the whole of a rule is unknown, so its KPIs must be nearly as full as the fullest.
_FULL_ENOUGH = 0.9
_LONGEST_SHOWN = 90
# A network element with more cells may be a controller.
_MOST_CELLS_OF_AN_ELEMENT = 24


@dataclass
class Recognition:
    """The fields of a `Source`, as given and as recognised.

    Attributes:
        assumed: the options that were recognised, with each KPI as `kpi.NAME`.
        other_cells: what to try as `cell` if its rows clash.
        preview: the rows that the guesses were tried on.
    """

    options: dict[str, Any]
    assumed: list[str]
    notes: list[str] = field(default_factory=list)
    other_cells: list[str] = field(default_factory=list)
    preview: Preview | None = None

    @property
    def source(self) -> Source:
        kpi = {name: text for name, text in self.options.get("kpi", {}).items() if text}
        return replace(Source(**self.options), kpi=kpi, watch=True)

    def assume(self, name: str, value: Any) -> None:
        """Set an option, unless it has a value."""
        if value and not self.options.get(name):
            self.options[name] = value
            self.assumed.append(name)

    def read(self, inputs: Any, scheduler: Any = None) -> Observations:
        """The exports. An assumed cell id or site that the whole of them contradicts is taken back."""
        if not _has_rule(self.options):
            raise InputError(
                "No KPI was recognised that tells when a cell is bad. Give a rule, as in "
                f"{option('bad', 'drops / calls > 0.02')}, or a KPI, as in {option('kpi', 'prb=COLUMN')}."
            )
        errors = []
        for cell in [self.options["cell"], *self.other_cells]:
            self.options["cell"] = cell
            try:
                read = read_observations(inputs, self.source, scheduler=scheduler)
                break
            except InputError as error:
                if "cell" not in error.options:
                    raise
                errors.append(InputError(error.template))  # Its traceback would keep the rows in memory.
        else:
            raise errors[0]
        self.other_cells = []
        sizes = pl.Series(read.sites or [], dtype=pl.String).drop_nulls().unique_counts()
        if "site" in self.assumed and not (_joins_cells(sizes) and (sizes > 1).any()):
            self.assumed.remove("site")
            del self.options["site"]
            read = replace(read, sites=None, source=replace(read.source, site=None))
        return _with_watched_kpis(replace(read, notes=(*self.notes, *read.notes)))


def recognise(inputs: Sequence[Any], given: Mapping[str, Any], assumed: Sequence[str] = ()) -> Recognition:
    """Complete the `given` fields of a `Source`, from the first rows of a few of the inputs.

    The time, the cell and the KPIs' roles are always sought. The site, the load and a rule are sought only if
    no rule is given. `assumed` names what an earlier run recognised, which is taken as it is.
    """
    found = Recognition({name: value for name, value in given.items() if value is not None}, list(assumed))
    options = found.options
    options["kpi"] = dict(options.get("kpi", {}))
    for name in ("table", "query"):
        if options.get(name) and not any(map(is_database, as_tuple(inputs))):
            raise InputError(f"{option(name)} picks rows of a database. For files, use {option('where')}.")
    has_ids, has_rule = bool(options.get("time") and options.get("cell")), _has_rule(options)
    to_convert = [n for n, text in options["kpi"].items() if text and f"kpi.{n}" not in found.assumed]
    with ExitStack() as scratch:
        try:
            partial = Source(**options | _ids_or_stand_ins(options))
            found.preview = _preview(found, open_some(inputs, partial, not has_ids, scratch), has_ids)
        except (InputError, pl.exceptions.PolarsError) as error:
            if has_ids and has_rule and not to_convert and not isinstance(error, DatabaseFailure):
                return found  # The reader may yet manage, and else explains.
            if isinstance(error, InputError):
                raise
            raise InputError(f"Cannot read the first rows: {str(error).splitlines()[0]}.") from None
        finder = RoleFinder(found.preview, found.source, found.notes)
        kpis = _settle_kpis(found, finder, found.preview, to_convert)
        if not has_rule:
            found.assume("site", _likeliest_site(found.preview, options["cell"]))
            found.assume("load", finder.load)
            if congestion := "prb" not in kpis and finder.find("congestion"):
                kpis["congestion"] = congestion
            _assume_rule(found, kpis, found.preview)
        elif not options.get("load") and finder.load:
            found.notes.append(
                "With a rule of your own, no load is assumed, so there is no headroom or plan. "
                f"For those, add {option('load', finder.load)}."
            )
    found.notes[:] = map(spelt, found.notes)
    return found


def _with_watched_kpis(read: Observations) -> Observations:
    """Observations without the KPIs that have no value at all, and with a first note on the others."""
    blank = [name for name, values in read.kpi_slabs.items() if not any_known([values])]
    blank += list(map(weight_name, blank))
    kpi = {name: text for name, text in read.source.kpi.items() if name not in blank}
    shown = [f"{name} = {shorten(kpi[name], _LONGEST_SHOWN, placeholder=' …')}" for name in watched(kpi)]
    notes = [f"Watching {'; '.join(shown)}."] if shown else []
    kept = {name: read.kpi_slabs[name] for name in kpi}
    return replace(read, kpi_slabs=kept, source=replace(read.source, kpi=kpi), notes=(*notes, *read.notes))


def _has_rule(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) for name in ("bad", "degraded", "cluster"))


def _ids_or_stand_ins(options: Mapping[str, Any]) -> dict[str, Any]:
    """A `Source` needs ids. No header is a lone quotation mark."""
    return {name: options.get(name) or '"' for name in ("time", "cell")}


def _preview(found: Recognition, tables: list[Table], has_ids: bool) -> Preview:
    """Settle the time, the cell and the layout, and bring the first rows to long format."""
    wide = found.options.get("wide")
    kpi_column = wide[0] if wide else None if has_ids else guesses.kpi_column(tables[0])
    cut = [first_rows(table, len(tables), find(kpi_column or "", table.headers)) for table in tables]
    day = None if wide else find(found.options.get("time") or "", cut[0].headers)
    if day and (time := with_hour_by_values(day, cut[0], found.options.get("cell"))) != day:
        found.options["time"] = time
        found.notes.append(f"The time was put together from the columns {examples(time.split(','))}.")
    if not has_ids:
        time, cells, wide = layout_of(cut, found.options)
        found.other_cells = cells[1:MOST_CELL_IDS_TRIED]
        for name, value in (("time", time), ("cell", cells[0]), ("wide", wide)):
            found.assume(name, value)
    return Preview(tables, cut, found.source)


def _settle_kpis(
    found: Recognition, finder: RoleFinder, preview: Preview, to_convert: list[str]
) -> dict[str, Kpi]:
    """Bring the roles that were named to their units, and recognise the others. Returns both kinds."""
    texts, kpis = found.options["kpi"], {}
    for name in to_convert:
        preview.values(texts[name])  # Refuses a column that is not there.
    for role in ROLES:
        if role not in texts:
            if (kpi := finder.find(role)) is None:
                continue
            found.assumed.append(f"kpi.{role}")
        elif role in to_convert:
            kpi = finder.given(role, texts[role])
        else:
            continue
        kpis[role], texts[role] = kpi, kpi.standard
        if kpi.weight:
            texts.setdefault(weight_name(role), kpi.weight)
    for role in filter(texts.get, ROLES):
        with suppress(InputError):  # Reading notes a KPI that an earlier run had, and this export lacks.
            if n_rows := preview.count_impossible(role, texts[role]):
                found.notes.append(
                    f"Impossible values of {kpi_title(role)} count as unknown. The first "
                    f"{preview.table.sample.height:,} rows have {n_rows:,}."
                )
    order = [name for role in ROLES for name in (role, weight_name(role)) if name in texts]
    found.options["kpi"] = {name: texts[name] for name in (*order, *watched(texts))}
    return kpis


def _assume_rule(found: Recognition, kpis: dict[str, Kpi], preview: Preview) -> None:
    """Congestion if a KPI measures it, and else the usual limits of the first group that has a KPI."""
    known = {role: kpi.n_known for role, kpi in kpis.items()}
    groups = ([role for role in each if known.get(role)] for each in entry("role.rules"))
    group = next(filter(None, groups), [])
    group = [role for role in group if known[role] >= _FULL_ENOUGH * max(map(known.__getitem__, group))]
    found.assume("bad", " or ".join(_past_limit(role, kpis[role]) for role in group))
    if found.options.get("resample") and not found.options.get("sum"):  # A rate is averaged.
        columns = [preview.header(kpis[role].expression) for role in group]
        found.assume("mean", tuple(filter(None, columns)))


def _past_limit(role: str, kpi: Kpi) -> str:
    """The condition that a KPI is past its usual limit, in the export's own unit."""
    is_above = role not in ROLES or ROLES[role].higher_is_worse
    median = np.nanmedian(kpi.values[kpi.values != 0]) if np.nansum(np.abs(kpi.values)) else 0
    limit = usual_limit(role, float(median))
    limit = round(limit) if abs(limit) >= 10 else float(f"{limit:.2g}")  # People read the rule.
    value = kpi.expression
    # A zero stands for an idle hour, except where it is the best value or an outage.
    if np.any(kpi.values == 0) and role != "availability" and (not is_above or limit < 0):
        value = f"nullif({value}, 0)"
    return f"{value} {'>' if is_above == (kpi.scale > 0) else '<'} {limit / kpi.scale:.10g}"


def _likeliest_site(preview: Preview, cell: str) -> str | None:
    """A column that is named as a site or, if its groups are several and small, as a network element."""
    sizes = {site: preview.site_sizes(site) for site in guesses.sites(preview.table)}
    if (place := cell.partition(",")[0]) in PLACES and place in preview.table.headers:
        sizes[place] = preview.site_sizes(place)
    for header in headers_for(preview.table.headers, "network_element"):
        if len(each := preview.site_sizes(header)) > 2 and (each <= _MOST_CELLS_OF_AN_ELEMENT).all():
            sizes[header] = each
    fitting = [site for site, each in sizes.items() if site != cell and _joins_cells(each)]
    return min(fitting, key=lambda site: not (sizes[site] > 1).any(), default=None)


def _joins_cells(sizes: pl.Series) -> bool:
    """Whether groups of these sizes can be sites, and are no controllers or regions."""
    return len(sizes) > 0 and bool((sizes <= guesses.MOST_CELLS_AT_A_SITE).all())
