"""Rows to add to a site table or to alter in it. They have its columns, and a blank changes nothing."""

from typing import Any

import numpy as np

from cellfield.core.errors import InputError
from cellfield.core.wording import examples
from cellfield.radio.files.site_table import add_names, as_rows, opened_table, read_equipment, unused_notes
from cellfield.radio.settings.sections import CellChange
from cellfield.tables.topology.coordinates import read_positions, unprojected
from cellfield.tables.vocabulary import COORDINATES, headers_for


def read_changes(file: Any, notes: list[str], given_as: str) -> list[CellChange]:
    """The changes in a table, given as a path or a frame. Errors start with `given_as`."""
    with opened_table(file, notes, given_as) as (table, frame):
        headers, facts = read_equipment(table, frame, notes, given_as)
        if "tilt_deg" not in headers and len(part := headers.keys() & {"electrical", "mechanical"}) == 1:
            raise InputError(
                f'{given_as}: "{headers[part.pop()]}" of {table.name} is only a part of the tilt. Give both '
                "the electrical and the mechanical tilt, or their sum as tilt_deg."
            )
        positions, origin_deg = np.full((frame.height, 2), np.nan), None
        if any(frame[header].count() for header in headers_for(table.headers, *COORDINATES)):
            # Most rows of a change have no position, which needs no note.
            found, origin_deg = read_positions(table, frame, None, [], given_as)
            if found is None:
                raise InputError(f"{given_as}: {table.name} has only one of a position's two coordinates.")
            positions = found
        facts = facts.with_columns(x_m=positions[:, 0], y_m=positions[:, 1])
        headers["name"], rows = add_names(table, frame, facts, given_as)
    if origin_deg is not None:
        plane = rows.select("x_m", "y_m").to_numpy()
        longitude, latitude = np.where(np.isnan(plane), np.nan, unprojected(plane, origin_deg)).round(8).T
        rows = rows.drop("x_m", "y_m").with_columns(longitude=longitude, latitude=latitude)
    if ignored := [headers[name] for name in ("users", "radius_m") if name in headers]:
        notes.append(f"A change leaves the users where they are, so it does not read {examples(ignored)}.")
    notes += unused_notes(table, headers)
    changes = as_rows(CellChange, rows, notes, f"{given_as}: in {table.name}")
    if all(change.model_fields_set <= {"name", "site"} for change in changes):
        raise InputError(
            f"{given_as}: {table.name} changes nothing, with the columns {examples(table.headers, 12)}. Give "
            "new values as azimuth_deg, height_m, tilt_deg, power_dbm, carrier, bandwidth_mhz or coordinates."
        )
    return changes
