"""Cell lists: a row for each cell, or for each site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Ints
from cellfield.core.errors import InputError, option
from cellfield.core.wording import counted, examples
from cellfield.tables.headers import find, fold
from cellfield.tables.parsing.ids import as_text
from cellfield.tables.table import Table
from cellfield.tables.topology.coordinates import usual_name
from cellfield.tables.topology.id_columns import Matcher, id_columns, joined_ids
from cellfield.tables.vocabulary import COORDINATES, means


def cell_rows(files: Any, matcher: Matcher, sites: Sequence[str | None] | None) -> tuple[Table, pl.DataFrame]:
    """The cells files as one table, and its row for each observed cell, which is all null if it has none."""
    found, errors = [], []
    # A sector number may be unique among a few observed cells, but it is no id.
    repeating: set[str] = set()
    for table, frame in matcher.open(files):
        if frame.is_empty():
            raise table.no_rows()
        if listed := rows_by_cell(table, frame, matcher, sites):
            found.append((table, frame[listed[0]], listed[1]))
            plain = (column for column in frame if not column.dtype.is_nested())
            repeating.update(column.name for column in plain if column.drop_nulls().is_duplicated().any())
        else:
            columns = list(id_columns(table, frame).values())
            errors.append(matcher.no_overlap("cells", table, "none of the observed cells", columns))
            matcher.notes.append(f"Left out {table.name}, which has none of the observed cells.")
    if not found:
        raise errors[0]
    table, frame, nodes = found[0] if len(found) == 1 else _merge_lists(found, matcher)
    row_of = np.full(len(matcher.cells), frame.height)
    row_of[nodes] = np.arange(frame.height)
    if absent := [matcher.cells[node] for node in np.flatnonzero(row_of == frame.height)]:
        matcher.notes.append(f"{table.name} lacks {counted(len(absent), 'cell')}: {examples(absent)}.")
    rows = pl.concat([frame, frame.clear(1)])[row_of]
    matcher.aliases = [
        column
        for name, column in id_columns(table, rows).items()
        if matcher.likelihood(name) > 0 and name not in repeating and column.drop_nulls().is_unique().all()
    ]
    return table, rows


def rows_by_cell(
    table: Table, frame: pl.DataFrame, matcher: Matcher, sites: Sequence[str | None] | None
) -> tuple[Ints, Ints] | None:
    """The indices of the rows of observed cells, and their nodes. A site's row serves each cell."""
    ids = id_columns(table, frame)
    composed = [joined_ids(ids, parts) for parts in matcher.id_parts(ids, matcher.cells)]
    matches = matcher.matches(ids | {column.name: column for column in composed}, matcher.cells, 1)
    options = [(np.flatnonzero(nodes >= 0), nodes[nodes >= 0]) for nodes in matches.values()]
    for header in ids if sites else ():
        is_named = fold(header) == fold(matcher.source.site or "") or means(header, "possible_site")
        # In a list of cells, a site's row would give absent cells the azimuth of another.
        if is_named and ids[header].drop_nulls().is_unique().all():
            names = pl.Series(sites, dtype=pl.String).str.to_lowercase()
            rows = ids[header].str.to_lowercase().to_frame("site").with_row_index("row")
            pairs = names.to_frame("site").with_row_index("node").join(rows, on="site")
            options.append((pairs["row"].to_numpy(), pairs["node"].to_numpy()))
    listed, nodes = max(options, key=lambda option: len(np.unique(option[1])), default=((), ()))
    if not len(nodes):
        return None
    indices, nodes = np.asarray(listed, dtype=np.int64), np.asarray(nodes, dtype=np.int64)
    _check_agreement(table, frame[indices], nodes, matcher)
    return indices, nodes


def _merge_lists(
    found: list[tuple[Table, pl.DataFrame, Ints]], matcher: Matcher
) -> tuple[Table, pl.DataFrame, Ints]:
    """One row for each cell from tables with different headers, which may be for different cells."""
    names: dict[str, str] = {}
    frames = []
    for table, rows, nodes in found:
        own = {names.setdefault(usual_name(h), h): as_text(h, table) for h in table.headers}
        frames.append(rows.select(pl.Series(" node", nodes), **own))
    stacked = pl.concat(frames, how="diagonal")
    name = " with ".join(table.name for table, _, _ in found)
    whole = Table.of(name, stacked.drop(" node").lazy())
    _check_agreement(whole, stacked, stacked[" node"].to_numpy(), matcher)
    frame = stacked.group_by(" node").agg(pl.all().drop_nulls().first())
    return whole, frame.drop(" node"), frame[" node"].to_numpy()


def _check_agreement(table: Table, rows: pl.DataFrame, nodes: Ints, matcher: Matcher) -> None:
    """Refuse rows that give one cell two positions or two sites."""
    site = find(matcher.source.site or "", table.headers)
    for name in table.headers:
        if means(name, *COORDINATES) or name == site:
            facts = pl.DataFrame({"node": nodes, "value": rows[name]}).drop_nulls()
            facts = facts.unique(maintain_order=True)
            clashes = facts.filter(pl.col("node").is_duplicated()).sort("node", maintain_order=True)
            if clashes.height:
                raise InputError(
                    f"{option('cells')}: {table.name} has two different rows for cell "
                    f'"{matcher.cells[clashes[0, 0]]}": "{name}" is {clashes[0, 1]} and {clashes[1, 1]}.'
                )
