"""The groups of settings that make up a scenario. Every setting has its unit in its name."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, NaiveDatetime, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticCustomError

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e7)]
NoiseSd = Annotated[float, Field(ge=0, le=2)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Power = Annotated[float, Field(ge=-60, le=70)]
Decibels = Annotated[float, Field(ge=0, le=100)]
SirTarget = Annotated[float, Field(ge=-50, le=20)]
Height = Annotated[float, Field(ge=2, le=1000)]
Tilt = Annotated[float, Field(ge=-90, le=90)]
Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
Longitude = Annotated[float, Field(ge=-360, le=360)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Frequency = Annotated[float, Field(ge=100, le=100_000)]
Bandwidth = Annotated[float, Field(ge=0.1, le=2000)]
Factor = Annotated[float, Field(ge=1e-6, le=1e6)]
Bias = Annotated[float, Field(ge=-20, le=20)]


class Section(BaseModel):
    """A frozen group of settings, which refuses unknown names and numbers that are not finite."""

    model_config = {"frozen": True, "extra": "forbid", "allow_inf_nan": False, "coerce_numbers_to_str": True}

    @field_validator("*", mode="before")
    @classmethod
    def _check_truth_value(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise PydanticCustomError("truth_value", "It is not a setting of true or false")
        return value


class Equipment(Section):
    """What a site table says of a cell, apart from its position and its users."""

    name: str
    site: str | None = None
    azimuth_deg: float | None = Field(default=None, ge=-360, le=360)
    height_m: Height | None = None
    tilt_deg: Tilt | None = None
    gain_dbi: float | None = Field(default=None, ge=-50, le=50)
    power_dbm: Power | None = None
    frequency_mhz: Frequency | None = None
    bandwidth_mhz: Bandwidth | None = None


class Cell(Equipment):
    """A cell of a real network. With no azimuth it is omnidirectional; other blanks take the defaults.

    The attributes from `background_load` on are those that a fit to counters sets. Blank ones do nothing.

    Attributes:
        background_load: the share of its resources that users who are not simulated take, in LTE or NR.
        rate_factor, demand_factor: on the rate of whoever it serves, and on the demand of its own users.
        handovers: counts to other cells. Its users are denser toward those with many.
        distance_bias, edge_bias: its users are denser far away, and where a second cell is nearly as strong.
    """

    x_m: Coordinate
    y_m: Coordinate
    radius_m: float | None = Field(default=None, ge=1, le=100_000)
    carrier: str = ""
    users: Amount | None = None
    background_load: Share | None = None
    rate_factor: Factor | None = None
    demand_factor: Factor | None = None
    daily_profile: Annotated[tuple[Amount, ...], Field(min_length=24, max_length=24)] | None = None
    handovers: Mapping[str, Annotated[float, Field(ge=0)]] | None = None
    distance_bias: Bias | None = None
    edge_bias: Bias | None = None


class CellChange(Equipment):
    """New values for the cell of this name, or a cell to add. The users stay where they are."""

    x_m: Coordinate | None = None
    y_m: Coordinate | None = None
    longitude: Longitude | None = None
    latitude: Latitude | None = None
    carrier: str | None = None

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        given = [value is not None for value in (self.x_m, self.y_m, self.longitude, self.latitude)]
        if given[0] != given[1] or given[2] != given[3] or all(given):
            raise ValueError("a position is x_m with y_m, or longitude with latitude")
        return self


class Layout(Section):
    """Rings of hexagons around one site, or listed `cells`. `seed` fixes jitter, buildings and the like.

    That is the base network, which places the users. `changes` are then made to it. `origin_deg` is the
    longitude and latitude of the point (0, 0), if the positions came from degrees.
    """

    rings: int = Field(default=2, ge=0, le=110)
    sectors: int = Field(default=3, ge=1, le=6)
    site_spacing_m: float = Field(default=1000, ge=50, le=100_000)
    wrap_around: bool = True
    jitter_share: float = Field(default=0, ge=0, le=0.3)
    seed: int = Field(default=0, ge=0, lt=2**63)
    cells: tuple[Cell, ...] = Field(default=(), repr=False)
    changes: tuple[CellChange, ...] = ()
    origin_deg: tuple[Longitude, Latitude] | None = None
    max_cell_radius_m: float = Field(default=1500, ge=50, le=100_000)
    heard_cells: int = Field(default=111, ge=2, le=2000)


class Antenna(Section):
    """The parabolic pattern of TR 36.814. With several `elements` it is that of TR 38.901, clause 7.3."""

    height_m: Height = 30
    tilt_deg: Tilt = 6
    gain_dbi: float = Field(default=15, ge=-50, le=50)
    omni_gain_dbi: float = Field(default=11, ge=-50, le=50)
    horizontal_beamwidth_deg: float = Field(default=65, ge=1, le=360)
    vertical_beamwidth_deg: float = Field(default=10, ge=1, le=1e6)
    front_to_back_db: Decibels = 25
    side_lobe_db: Decibels = 20
    elements: int = Field(default=1, ge=1, le=64)


class Propagation(Section):
    """Path loss, shadowing and walls. A blank shadowing setting takes the model's own value."""

    model: Literal["3gpp-macro", "okumura-hata", "cost-231", "uma", "umi", "rma"] = "3gpp-macro"
    frequency_mhz: Frequency = 2000
    environment: Literal["small-city", "large-city", "suburban", "open"] = "small-city"
    line_of_sight: Literal["random", "never", "always"] = "random"
    shadowing_sd_db: float | None = Field(default=None, ge=0, le=30)
    shadowing_distance_m: float | None = Field(default=None, ge=0.01, le=100_000)
    shadowing_site_correlation: Share = 0.5
    min_coupling_loss_db: Decibels = 70
    user_height_m: float = Field(default=1.5, ge=1, le=22.5)
    indoor_share: Share = 0
    high_loss_share: Share = 0.5


class Service(Section):
    """A kind of user. UMTS reads the SIR targets, which are before despreading; LTE reads the bit rate."""

    name: str = "default"
    weight: Amount = 1
    activity: PositiveShare = 1
    ul_sir_target_db: SirTarget = -18
    dl_sir_target_db: SirTarget = -17
    bit_rate_mbps: float = Field(default=0.5, gt=0, le=10_000)
    holding_time_s: float = Field(default=90, gt=0, le=86_400)
    speed_kmh: float = Field(default=3, ge=0, le=500)


class Window(Section):
    """A stretch of time from `start_h` up to `end_h`, in hours since `time.start`. No end means forever."""

    start_h: float = Field(default=0, ge=0)
    end_h: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end_h is not None and self.end_h <= self.start_h:
            raise ValueError("end_h must be after start_h")
        return self


class HotSpot(Window):
    """A disc around a point or a cell's site. It adds `users`, and draws in a `share` of all the others.

    They have the usual mix of services, unless `service` names one.
    """

    x_m: Coordinate = 0
    y_m: Coordinate = 0
    cell: str | None = None
    radius_m: float = Field(default=200, ge=1, le=100_000)
    users: Amount = 0
    share: Share = 0
    service: str | None = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if not self.model_fields_set & {"users", "share"}:
            raise ValueError("a hot spot has no effect without users or share")
        return self


class Outage(Window):
    """The named `cells` are off during the window, and their users go to other cells."""

    cells: tuple[str, ...] = Field(min_length=1)


class Fault(Window):
    """One thing that is wrong with the named `cells`, and with all those of the named `sites`, in LTE or NR.

    Attributes:
        antenna_loss_db: a loss in both directions. Users follow the best server.
        backhaul_mbps: a limit that all the cells of each site share.
        handover_failure_share: of the handovers out of each cell.
        uplink_source_dbm: an outside transmitter at `x_m`, `y_m`, counted from any cell or site named.
    """

    cells: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    antenna_loss_db: Decibels | None = None
    backhaul_mbps: float | None = Field(default=None, gt=0, le=1e7)
    handover_failure_share: Share | None = None
    uplink_source_dbm: Power | None = None
    x_m: Coordinate = 0
    y_m: Coordinate = 0

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        kinds = ("antenna_loss_db", "backhaul_mbps", "handover_failure_share", "uplink_source_dbm")
        given = [kind for kind in kinds if getattr(self, kind) is not None]
        n_named = len(self.cells + self.sites)
        if len(given) != 1:
            raise ValueError(f"a fault needs exactly one of {', '.join(kinds)}")
        if self.uplink_source_dbm is not None:
            if n_named > 1:
                raise ValueError("an uplink source has one place, so name one cell or site at most")
        elif not n_named or self.x_m or self.y_m:
            raise ValueError(f"{given[0]} needs cells or sites, and takes no x_m or y_m")
        return self


class Traffic(Section):
    """Mean numbers of users. Each `_sd` is that of a log-normal factor whose mean is 1."""

    users_per_cell: Amount = 18
    scale: float = Field(default=1, ge=0, le=1000)
    cell_users: Mapping[str, Amount] = {}
    cell_scale: Mapping[str, Amount] = {}
    unevenness_sd: NoiseSd = 0
    network_noise_sd: NoiseSd = 0
    cell_noise_sd: NoiseSd = 0
    daily_profile: Literal["flat", "residential", "business"] | tuple[Amount, ...] = "flat"
    hot_spots: tuple[HotSpot, ...] = ()
    min_distance_m: float = Field(default=35, ge=0, le=10_000)
    only_where_covered: bool = False
    points_per_cell: int | None = Field(default=None, ge=4, le=100_000)

    @model_validator(mode="after")
    def _check_sums(self) -> Self:
        if isinstance(self.daily_profile, tuple) and len(self.daily_profile) != 24:
            raise ValueError(f"daily_profile needs 24 numbers, one an hour, not {len(self.daily_profile)}")
        if sum(spot.share for spot in self.hot_spots) > 1:
            raise ValueError("the shares of the hot_spots add up to more than 1")
        return self


class Time(Section):
    """A snapshot is the mean over a period: of `instants` independent drops, or of its dynamic steps."""

    start: NaiveDatetime = datetime(2026, 1, 5)
    period_s: float | None = Field(default=None, ge=0.01, le=31 * 86_400)
    instants: int = Field(default=1, ge=1, le=10_000)
    step_s: float = Field(default=1, ge=0.01, le=3600)


class Umts(Section):
    """WCDMA's powers, and the loads above which a cell blocks new calls (admission) or drops some."""

    cell_power_dbm: Power = 43
    common_power_dbm: Power = 36
    max_link_power_dbm: Power = 33
    dl_control_range_db: Decibels = 25
    max_user_power_dbm: Power = 21
    ul_control_range_db: Decibels = 71
    cell_noise_dbm: float = Field(default=-103, ge=-150, le=-50)
    user_noise_dbm: float = Field(default=-99, ge=-150, le=-50)
    orthogonality: Share = 0.6
    soft_handover_window_db: float = Field(default=3, ge=0, le=20)
    ul_admission_load: PositiveShare = 0.85
    dl_admission_load: PositiveShare = 0.9
    ul_congestion_load: PositiveShare = 0.95
    dl_congestion_load: PositiveShare = 1

    @model_validator(mode="after")
    def _check_powers(self) -> Self:
        lowest = min(self.dl_admission_load, self.dl_congestion_load)
        if self.common_power_dbm >= self.cell_power_dbm + 10 * math.log10(lowest):
            raise ValueError("common_power_dbm leaves none of cell_power_dbm for calls")
        return self


class Lte(Section):
    """The downlink of LTE or NR. A user's rate is `efficiency` times Shannon's, up to a ceiling."""

    cell_power_dbm: Power = 46
    bandwidth_mhz: Bandwidth = 20
    noise_figure_db: Decibels = 9
    efficiency: float = Field(default=0.6, gt=0, le=16)
    max_bits_per_hz: float = Field(default=4.4, gt=0, le=100)
    min_snr_db: float = Field(default=-7, ge=-30, le=30)
    saturate: bool = True

    @property
    def min_snr(self) -> float:
        """`min_snr_db` as a ratio."""
        return 10 ** (self.min_snr_db / 10)
