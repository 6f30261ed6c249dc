"""The options of `cellfield stress`."""

from collections.abc import Iterable
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge

from cellfield.capacity.stress_options import StressOptions
from cellfield.core.errors import InputError, option
from cellfield.core.options import Option, parse_file_or_share, parse_share
from cellfield.core.progress import Progress
from cellfield.workflows.shared_options import MODEL_ARGUMENT

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cellfield.estimation.fit_result import Fit
    from cellfield.model.model import Model
    from cellfield.workflows.model_file import ModelSource


class StressArguments(StressOptions):
    """The model to stress, the hour to start from, and the user's own scenario."""

    source: Annotated["ModelSource | Fit | Model", MODEL_ARGUMENT] = field(kw_only=False)
    loads: "ArrayLike | None" = field(default=None, kw_only=False)
    states: "ArrayLike | None" = None
    times: "ArrayLike | None" = None
    hour: Annotated[int | None, Option("0-23", "Start from this hour, not the one with least room.")] = None
    growth: Annotated[
        Any,
        Option(
            "FILE|SHARE",
            "Scenario: a table of cells and growths, or one growth for all.",
            parse=parse_file_or_share,
        ),
    ] = None
    event_at: Annotated[
        str | tuple[float, float] | None,
        Option("CELL|X,Y", "Scenario: an event at a cell, at longitude,latitude or at x,y.", typed_as=str),
    ] = None
    event_radius: Annotated[
        float, Ge(0), Option("METRES", "How far the event reaches.", ("--event-radius", "--event-radius-m"))
    ] = 1000
    event_growth: Annotated[float, Option("SHARE", "Growth of the load there.", parse=parse_share)] = 1
    hold: Annotated[
        "Iterable[str]",
        Option("CELL", "Scenario: a cell that stays bad. Repeat for more.", typed_as=list[str]),
    ] = ()
    off: Annotated[
        "Iterable[str]",
        Option(
            "CELL|SITE", "Scenario: switch it off, and move its load. Repeat for more.", typed_as=list[str]
        ),
    ] = ()
    change: Annotated[
        Any, Option("FILE", "Scenario: rows of the site table to add or to alter.", typed_as=Path)
    ] = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.event_at is None and self.given & {"event_radius", "event_growth"}:
            raise InputError(
                f"{option('event_radius')} and {option('event_growth')} need {option('event_at')}."
            )
