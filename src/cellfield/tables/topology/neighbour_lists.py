"""Lists of neighbours, and the strongest of their pairs."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError, option
from cellfield.core.wording import counted, examples
from cellfield.network import edges as pairs
from cellfield.network.graph import DEFAULT_NEAREST, Network
from cellfield.tables.headers import UNNAMED, bare, quoted, require_parts
from cellfield.tables.parsing.ids import as_text
from cellfield.tables.parsing.numbers import NumberReader
from cellfield.tables.rules import compile_rule
from cellfield.tables.table import Table
from cellfield.tables.topology.adjacency_matrices import read_matrix
from cellfield.tables.topology.id_columns import SIDE, Matcher, NoOverlap, id_columns, joined_ids, side_of
from cellfield.tables.vocabulary import headers_for, means

_TARGET = r"(?i)target|neighbou?r|目标|邻区"
_PACKED_KEY = r"([^=,;/: ][^=,;/:]*)="
_EXAMPLES = 20


def read_neighbours(
    files: Any, matcher: Matcher, pair: Sequence[str], weight: str | None, strongest: int | None
) -> Ints:
    """(E, 2) the listed pairs of observed cells. The arguments are those of `read_network`."""
    if len(pair) not in (0, 2):
        raise InputError(f"Give {option('pair')} twice: first the cell's columns, then its neighbour's.")
    is_weighted = weight is not None or strongest is not None
    found, errors = [], []
    for table, frame in matcher.open(files, ragged=True):
        try:
            matrix = None if pair else read_matrix(table, frame, matcher, is_weighted)
            found.append(matrix or _read_pairs(table, frame, matcher, pair, weight, is_weighted))
        except NoOverlap as error:
            errors.append(error)
            matcher.notes.append(f"Left out {table.name}, which has no pair of observed cells.")
    if not found:
        raise errors[0]
    listed, weights = map(np.concatenate, zip(*found, strict=True))
    is_known = (listed >= 0).all(axis=1)
    is_proper = is_known & (listed[:, 0] != listed[:, 1])
    proper = listed[is_proper]
    edges = Network.from_edges(proper, len(matcher.cells)).edges
    n_directed = len(np.unique(proper[:, 0] * len(matcher.cells) + proper[:, 1]))
    dropped = {
        "with a cell that has no counters": np.count_nonzero(~is_known),
        "from a cell to itself": np.count_nonzero(is_known & ~is_proper),
        "repeated": 0 if is_weighted else len(proper) - n_directed,
    }
    if reasons := [f"{count:,} {reason}" for reason, count in dropped.items() if count]:
        total = counted(len(listed), "neighbour relation")
        matcher.notes.append(f"Of {total}, these were dropped: {', '.join(reasons)}.")
    if is_weighted and not (weights[is_proper] > 0).any():
        raise InputError(
            f"{option('strongest')}: no pair of observed cells has a weight above zero. "
            f"Check {option('weight')}."
        )
    if is_weighted:
        count = DEFAULT_NEAREST if strongest is None else strongest
        kept = pairs.strongest(proper, weights[is_proper], count)
        matcher.notes.append(
            f"Each cell kept its {count} strongest neighbours: {len(kept):,} of {len(edges):,} pairs."
        )
        return kept
    if 0 < (one_way := 2 * len(edges) - n_directed) < len(edges):
        matcher.notes.append(f"Made {counted(one_way, 'one-way neighbour relation')} go both ways.")
    pairs.check_size(len(edges), len(matcher.cells), f"Keep the main ones with {option('strongest')}.")
    return edges


def read_handovers(files: Any, matcher: Matcher, pair: Sequence[str], weight: str | None) -> Floats:
    """(E, 3) a cell, its neighbour and the handovers from one to the other, from lists that count them."""
    found = [np.empty((0, 3))]
    for table, frame in matcher.open(files, ragged=True):
        with suppress(InputError):  # A list of bare pairs has no counts.
            matrix = None if pair else read_matrix(table, frame, matcher, True)
            found.append(np.column_stack(matrix or _read_pairs(table, frame, matcher, pair, weight, True)))
    source, target, count = (rows := np.concatenate(found)).T
    is_proper = (source >= 0) & (target >= 0) & (source != target) & (count > 0)
    # A matrix of ones only says who the neighbours are.
    return np.asarray(rows[is_proper & (count[is_proper] != 1).any()])


def _read_pairs(
    table: Table,
    frame: pl.DataFrame,
    matcher: Matcher,
    pair: Sequence[str],
    weight: str | None,
    is_weighted: bool,
) -> tuple[Ints, Floats]:
    """(E, 2) a list's pairs as indices of observed cells, or -1, and (E,) their weights."""
    table, frame = _restore_first_row(table, frame, matcher)
    table, frame = _explode_neighbours(*_unpack_relations(table, frame), matcher)
    if frame.is_empty():
        raise table.no_rows()
    ids = id_columns(table, frame)
    if len(ids) < 2:
        raise InputError(
            f"{option('neighbours')}: {table.name} needs two columns, for a cell and its neighbour."
        )
    told = [require_parts(side, list(ids), "pair", table.name) for side in pair]
    for names in (pl.Series(matcher.cells), *matcher.aliases):
        composed = told or matcher.id_parts(ids, names.to_list())
        columns = {} if told else dict(ids)
        for number, parts in enumerate(composed):
            # Merged cells and grouped reports name the source only in its first row.
            filled = ids if number else {part: ids[part].forward_fill() for part in parts}
            columns[" + ".join(parts)] = joined_ids(filled, parts)
        matches = matcher.matches(columns, names.to_list(), 2)
        if sides := _source_and_targets(matches, list(columns)):
            break
    else:
        raise matcher.no_overlap("neighbours", table, "no pair of observed cells", list(columns.values()))
    if names.name:
        matcher.notes.append(f'Neighbours were matched through the column "{names.name}" of the cells file.')
    if len(matches) > 2 or (composed and not told):
        matcher.notes.append(f"Neighbours were read from the columns {examples(sides)}.")
    first, *targets = sides
    # As above, for a source in one column.
    written = np.maximum.accumulate(np.arange(frame.height) * columns[first].is_not_null().to_numpy())
    weights = _read_weights(table, frame, weight, matcher) if is_weighted else np.ones(frame.height)
    present = [columns[name].is_not_null().to_numpy() for name in targets]
    listed = [np.column_stack([matches[first][written], matches[name]]) for name in targets]
    nodes = np.concatenate(listed)[np.concatenate(present)]
    if not ((nodes >= 0).all(axis=1) & (nodes[:, 0] != nodes[:, 1])).any():
        shown = [columns[name] for name in sides]
        raise matcher.no_overlap("neighbours", table, "no pair of two observed cells", shown)
    return nodes, np.tile(weights, len(targets))[np.concatenate(present)]


def _source_and_targets(matches: dict[str, Ints], headers: list[str]) -> list[str]:
    """The source's column and then its neighbours', among those that hold cells; or none."""
    numbered = [name for name in matches if means(name, "numbered_neighbour")]
    if 1 < len(numbered) < len(matches):
        return [next(name for name in matches if name not in numbered), *numbered]
    first, *others = matches or [""]
    for other in others:
        both = (matches[first] >= 0) & (matches[other] >= 0)
        # A cell's id and its name are the same side.
        if np.count_nonzero(matches[first][both] == matches[other][both]) < max(1, 0.9 * both.sum()):
            return sorted([first, other], key=lambda name: _column_position(name, headers))
    return []


def _column_position(name: str, headers: list[str]) -> int:
    return headers.index(head if (head := name.partition(" + ")[0]) in headers else name)


def _restore_first_row(table: Table, frame: pl.DataFrame, matcher: Matcher) -> tuple[Table, pl.DataFrame]:
    """Put back the first pair of a list without headers. pandas numbers unnamed columns 0 and 1."""
    is_numbered = table.separator is None and table.headers[:2] == ["0", "1"]
    if is_numbered or matcher.known.isdisjoint(table.headers[:2]):
        return table, frame
    first = pl.DataFrame({h: None if re.fullmatch(UNNAMED, h) else h for h in table.headers}).cast(pl.String)
    frame = pl.concat([first, frame.select(as_text(name, table) for name in table.headers)])
    # A third column that is always filled with numbers is a weight.
    is_weight = frame.width == 3 and frame[:, 2].fill_null("").str.contains(r"^[\d. ]+$").all()
    extra = ["weight"] if is_weight else [f"column_{n}" for n in range(3, frame.width + 1)]
    frame.columns = ["cell", "neighbour", *extra][: frame.width]
    return replace(table, headers=frame.columns, sample=frame), frame


def _unpack_relations(table: Table, frame: pl.DataFrame) -> tuple[Table, pl.DataFrame]:
    """Give a column to each part of a relation such as `Local Cell Name=A, Target Cell Name=B`."""
    for column in frame.select(pl.selectors.string()):
        first = (
            column.filter(column.str.contains("=", literal=True)).unique(maintain_order=True).head(_EXAMPLES)
        )
        keys = dict.fromkeys(key for text in first for key in re.findall(_PACKED_KEY, text))
        # Both ends may have the same key but for a word, as in `Local cell ID=0, Cell ID=1`.
        stems = Counter(bare(re.sub(SIDE, "", key)) for key in keys if means(key, "list.id"))
        if any(re.search(_TARGET, key) for key in keys) or (
            any(map(side_of, keys)) and max(stems.values(), default=0) > 1
        ):
            parts = [
                column.str.extract(rf"(?:^|[,;/:]) *{pl.escape_regex(key)}=([^,;]*)").alias(key)
                for key in keys
            ]
            frame = frame.drop(column.name).with_columns(parts)
    return replace(table, headers=frame.columns, sample=frame.head(len(table.sample))), frame


def _explode_neighbours(table: Table, frame: pl.DataFrame, matcher: Matcher) -> tuple[Table, pl.DataFrame]:
    """Spread over rows the neighbours that run on past the last header, or share a field as in `B;C;D`."""
    ids = id_columns(table, frame)
    last = next((h for h in reversed(ids) if not re.fullmatch(UNNAMED, h)), "")
    run_on = list(ids)[list(ids).index(last) :] if last else []
    is_cell = pl.element().is_in(list(matcher.cells))
    if len(run_on) > 1 and last != table.headers[0] and matcher.likelihood(last) >= 0:
        lists = [pl.select(pl.concat_list(ids[h] for h in run_on).list.drop_nulls()).to_series()]
        frame = frame.drop(run_on[1:])
    else:
        split = (c for name, c in ids.items() if matcher.likelihood(name) > 0)
        lists = [
            parts
            for column in split
            for parts in [column.str.extract_all(r"[^;|,\s\[\]'\"]+")]
            if ((parts.list.eval(is_cell).list.sum() > 1) & ~column.is_in(list(matcher.cells))).any()
        ]
    if lists:
        frame = frame.with_columns(lists[0]).explode(lists[0].name)
    return replace(table, headers=frame.columns, sample=frame.head(len(table.sample) + 1)), frame


def _read_weights(table: Table, frame: pl.DataFrame, weight: str | None, matcher: Matcher) -> Floats:
    """Each row's `weight`, or else the sum of its handover counts."""
    if weight is None:
        attempts = headers_for(table.headers, "handover.attempts")
        counts = attempts or headers_for(table.headers, "handover.count")
        if not counts:
            raise InputError(
                f"{option('strongest')}: no column of {table.name} seems to count handovers. "
                f"Name one as {option('weight')}."
            )
        weight = " + ".join(f"coalesce({quoted(header)}, 0)" for header in counts)
        matcher.notes.append(f"Neighbours were weighed by {examples(counts)}. --weight changes this.")
    rule = compile_rule(weight, "number", table, "weight")
    columns = {}
    for need in rule.needs:
        if need.kind != "number":
            raise InputError(
                f'{option("weight")} takes only numbers, but uses "{need.header}" as {need.kind}.'
            )
        reader = NumberReader(table, need.header, matcher.source.decimal, matcher.notes)
        columns[need.key] = reader(frame[need.header])
        reader.finish()
    return pl.DataFrame(columns).select(rule.expression.fill_null(0)).to_series().to_numpy()
