"""Path loss, line of sight and wall loss, by 3GPP TR 25.942, Okumura-Hata, COST-231 and 3GPP TR 38.901.

The numbers in the formulas are those of the sources. TR 38.901 is V16.1.0, of Release 16; Release 19 has
another loss for coated glass. lg is the logarithm to base 10.
"""

from typing import NamedTuple

import numpy as np
from numpy import log10

from cellfield.core.arrays import Floats
from cellfield.core.compiling import kernel
from cellfield.core.simd import Vector, where
from cellfield.core.simd_math import exp, maximum
from cellfield.radio.channel.simd_geometry import lg, power_of_ten
from cellfield.radio.draws import Keys, branch, normal, uniform
from cellfield.radio.settings.sections import Propagation

ONE_SLOPE, UMA, UMI, RMA = range(4)
_LIGHT_M_PER_S = 3e8
_HATA_MODELS = "okumura-hata", "cost-231"
_HATA_USER_M = 10  # The highest user that Hata's formulas were fitted to.
_RURAL_BUILDING_M, _RURAL_STREET_M = 5, 20
_RURAL_DB_PER_M = float(0.002 * log10(_RURAL_BUILDING_M))


class PropagationModel(NamedTuple):
    """A model's formula `family`, its shadowing (in sight, out of sight, indoors) and its valid ranges."""

    family: int
    shadowing_sd_db: tuple[float, float, float]
    shadowing_distance_m: float
    frequency_mhz: tuple[float, float]
    mast_m: tuple[float, float]
    user_m: tuple[float, float]


MODELS = {
    "3gpp-macro": PropagationModel(ONE_SLOPE, (8, 8, 8), 50, (700, 2700), (15, 65), (1, 22.5)),
    "okumura-hata": PropagationModel(ONE_SLOPE, (8, 8, 8), 50, (150, 1500), (30, 200), (1, _HATA_USER_M)),
    "cost-231": PropagationModel(ONE_SLOPE, (8, 8, 8), 50, (1500, 2000), (30, 200), (1, _HATA_USER_M)),
    "uma": PropagationModel(UMA, (4, 6, 7), 50, (500, 100_000), (10, 150), (1.5, 22.5)),
    "umi": PropagationModel(UMI, (4, 7.82, 7), 13, (500, 100_000), (3, 25), (1.5, 22.5)),
    "rma": PropagationModel(RMA, (4, 8, 8), 120, (500, 30_000), (10, 150), (1, 10)),
}


def range_notes(settings: Propagation, mast_m: Floats, nearest_m: float) -> list[str]:
    """A sentence for each way in which the model is used beyond its range, by users from `nearest_m` on."""
    model, notes = MODELS[settings.model], []
    low, high = model.frequency_mhz
    if not low <= settings.frequency_mhz <= high:
        notes.append(
            f"{settings.model} is meant for {low:g} to {high:g} MHz, and was extended to "
            f"{settings.frequency_mhz:g} MHz."
        )
    low, high = model.mast_m
    if outside := np.count_nonzero((mast_m < low) | (mast_m > high)):
        notes.append(
            f"{settings.model} is meant for masts of {low:g} to {high:g} m, and was extended to "
            f"{outside:,} of the {len(mast_m):,} cells."
        )
    low, high = model.user_m
    if not low <= settings.user_height_m <= high:
        notes.append(
            f"{settings.model} is meant for users at heights of {low:g} to {high:g} m, and was extended to "
            f"{settings.user_height_m:g} m."
        )
    return notes + (_hata_notes(settings, mast_m, nearest_m) if settings.model in _HATA_MODELS else [])


def _hata_notes(settings: Propagation, mast_m: Floats, nearest_m: float) -> list[str]:
    """Where the loss is not the plain formula's, or not the one that the same scenario had in 0.1.0."""
    notes = []
    if settings.user_height_m > _HATA_USER_M:
        notes.append(
            f"Above {_HATA_USER_M} m, a user gains 6 dB for each doubling of height, as in ITU-R SM.2028. "
            "cellfield 0.1.0 continued Hata's own height gain."
        )
    if (settings.model, settings.environment) == ("cost-231", "suburban"):
        notes.append(
            "cost-231 has the same loss in suburbs as in a small city. cellfield 0.1.0 took Hata's suburban "
            f"correction of {_suburban_gain_db(settings.frequency_mhz):.1f} dB off it, so tune or calibrate "
            "again if you did so with that release."
        )
    if (settings.model, settings.environment) == ("cost-231", "open"):
        notes.append("cost-231 is meant for built-up areas, and was extended by Hata's open-area correction.")
    heights_m, ground_m = np.unique(mast_m.round()), np.geomspace(max(nearest_m, 1), 1e5, 1000)[:, None]
    terms = loss_terms(settings, heights_m).T
    direct_m = np.hypot(ground_m, heights_m - settings.user_height_m)
    is_free = (terms[0] + terms[1] * log10(ground_m) < terms[2] + terms[3] * log10(direct_m)).any(axis=1)
    if is_free.any():
        notes.append(
            f"Up to {ground_m[is_free].max():,.0f} m from a mast, {settings.model} gives less loss than free "
            "space, so the loss of free space was used. cellfield 0.1.0 kept the smaller loss."
        )
    return notes


def loss_terms(settings: Propagation, mast_m: Floats) -> Floats:
    """(N, 6) the coefficients that `path_loss_db` reads, for masts of these heights.

    0, 1: the loss at 1 m and per decade of distance, out of sight. 2, 3: the same in sight, which for
    Hata and COST-231 is free space.
    4, 5: for UMa and UMi, the breakpoint distance and the height gain, each per metre of the user's height.
    For RMa, the breakpoint distance and the intercept of the loss beyond it.
    """
    ghz, user_m = settings.frequency_mhz / 1000, settings.user_height_m
    breakpoint_per_m = 4 * (mast_m - 1) * ghz * 1e9 / _LIGHT_M_PER_S
    terms: tuple[float | Floats, ...]
    if settings.model == "uma":  # TR 38.901, table 7.4.1-1, with an environment height of 1 m.
        terms = 13.54 + 20 * log10(ghz), 39.08, 28 + 20 * log10(ghz), 22, breakpoint_per_m, 0.6
    elif settings.model == "umi":
        terms = 22.4 + 21.3 * log10(ghz), 35.3, 32.4 + 20 * log10(ghz), 21, breakpoint_per_m, 0.3
    elif settings.model == "rma":
        terms = _rural_terms(ghz, mast_m, user_m)
    elif settings.model in _HATA_MODELS:
        at_1_km, slope = _hata_terms(settings, mast_m)
        terms = at_1_km - 3 * slope, slope, 20 * log10(4 * np.pi * ghz * 1e9 / _LIGHT_M_PER_S), 20, 0, 0
    else:
        at_1_km, slope = _macro_terms(settings, mast_m)
        terms = at_1_km - 3 * slope, slope, 0, 0, 0, 0
    return np.column_stack(np.broadcast_arrays(*terms)).astype(np.float32)


def _macro_terms(settings: Propagation, mast_m: Floats) -> tuple[Floats, Floats]:
    """The loss at 1 km and per decade by TR 25.942: 128.1 and 37.6 for 30 m at 2 GHz. Roofs are at 15 m."""
    above_roofs_m = np.clip(mast_m - 15, 1, 50)
    at_1_km = 128.1 - 18 * log10(above_roofs_m / 15) + 21 * log10(settings.frequency_mhz / 2000)
    return at_1_km, 40 * (1 - 0.004 * above_roofs_m)


def _hata_terms(settings: Propagation, mast_m: Floats) -> tuple[Floats, Floats]:
    """The loss at 1 km and per decade by Hata or COST-231. Hata's corrections start from the large city."""
    lg_f, environment = log10(settings.frequency_mhz), settings.environment
    if settings.model == "okumura-hata":
        loss = 69.55 + 26.16 * lg_f
    else:
        loss = 46.3 + 33.9 * lg_f + 3 * (environment == "large-city")
        environment = "small-city" if environment == "suburban" else environment  # They are one class.
    # The small city's gain is linear in the height, and would reach 60 dB. ITU-R SM.2028 goes on like this.
    user_m = min(settings.user_height_m, _HATA_USER_M)
    loss -= 20 * log10(settings.user_height_m / user_m)
    if environment == "small-city":
        loss -= (1.1 * lg_f - 0.7) * user_m - 1.56 * lg_f + 0.8
    elif settings.frequency_mhz < 300:
        loss -= 8.29 * log10(1.54 * user_m) ** 2 - 1.1
    else:
        loss -= _large_city_height_gain_db(user_m)
    if environment == "suburban":
        loss -= _suburban_gain_db(settings.frequency_mhz)
    elif environment == "open":
        loss -= 4.78 * lg_f**2 - 18.33 * lg_f + 40.94
    return loss - 13.82 * log10(mast_m), 44.9 - 6.55 * log10(mast_m)


def _suburban_gain_db(frequency_mhz: float) -> float:
    return float(2 * log10(frequency_mhz / 28) ** 2 + 5.4)


def _large_city_height_gain_db(user_m: float) -> float:
    return float(3.2 * log10(11.75 * user_m) ** 2 - 4.97)


def _rural_terms(ghz: float, mast_m: Floats, user_m: float) -> tuple[float | Floats, ...]:
    """The six `loss_terms` of RMa, by TR 38.901, table 7.4.1-1."""
    building_m = _RURAL_BUILDING_M
    slope = 43.42 - 3.1 * log10(mast_m)
    at_1_km = 161.04 - 7.1 * log10(_RURAL_STREET_M) + 7.5 * log10(building_m) + 20 * log10(ghz)
    at_1_km -= (24.37 - 3.7 * (building_m / mast_m) ** 2) * log10(mast_m) + _large_city_height_gain_db(user_m)
    near = 20 * log10(40 * np.pi * ghz / 3) - 0.044 * building_m**1.72
    near_slope = 20 + 0.03 * building_m**1.72
    breakpoint_m = 2 * np.pi * mast_m * user_m * ghz * 1e9 / _LIGHT_M_PER_S
    far = near + (near_slope - 40) * log10(breakpoint_m) + _RURAL_DB_PER_M * breakpoint_m
    return at_1_km - 3 * slope, slope, near, near_slope, breakpoint_m, far


@kernel
def one_slope_loss_db(terms: Floats, cell: int, lg_ground: Vector, lg_direct: Vector) -> Vector:
    """The loss by a formula in the distance over the ground, but at least that in sight."""
    return maximum(terms[cell, 0] + terms[cell, 1] * lg_ground, terms[cell, 2] + terms[cell, 3] * lg_direct)


@kernel
def path_loss_db(
    family: int, terms: Floats, cell: int, ground_m: Vector, lg_direct: Vector, drop_m: Vector, user_m: Vector
) -> tuple[Vector, Vector]:
    """TR 38.901's loss in sight and out of it. The mast's top is `drop_m` above the user."""
    hidden = terms[cell, 0] + terms[cell, 1] * lg_direct
    seen = terms[cell, 2] + terms[cell, 3] * lg_direct
    if family == RMA:
        near = seen + _RURAL_DB_PER_M * power_of_ten(lg_direct)
        seen = where(ground_m > terms[cell, 4], terms[cell, 5] + 40 * lg_direct, near)
    else:
        breakpoint_m = terms[cell, 4] * (user_m - 1)
        past_breakpoint = lg_direct - 0.5 * lg(breakpoint_m * breakpoint_m + drop_m * drop_m + 1e-6)
        seen += where(ground_m > breakpoint_m, (40 - terms[cell, 3]) * past_breakpoint, 0)
        hidden -= terms[cell, 5] * (user_m - 1.5)
    return seen, maximum(seen, hidden)


@kernel
def sight_probability(family: int, outdoor_m: Vector, user_m: Vector) -> Vector:
    """The probability of line of sight, by TR 38.901, table 7.4.2-1. Above 1 means certainty."""
    if family == RMA:
        return exp((10 - outdoor_m) * 1e-3)
    near = 18 / where(outdoor_m > 18, outdoor_m, 18)
    chance = near + (1 - near) * exp(outdoor_m * (-1 / 63 if family == UMA else -1 / 36))
    if family == UMA:
        lift = power_of_ten(1.5 * lg(where(user_m > 13.001, user_m - 13, 1e-3) * 0.1))
        chance *= 1 + 1.25e-6 * lift * outdoor_m * outdoor_m * outdoor_m * exp(outdoor_m * (-1 / 150))
    return chance


def draw_buildings(settings: Propagation, keys: Keys) -> Floats:
    """(3, P) users' height, wall loss in dB and depth indoors, by TR 38.901, clause 7.4.3.1."""
    ghz, family = settings.frequency_mhz / 1000, MODELS[settings.model].family
    result = np.zeros((3, len(keys)))
    result[0] = settings.user_height_m
    indoors = uniform(keys) < settings.indoor_share
    kind, storeys, floor, *depths = uniform(branch(keys[indoors], np.arange(5)[:, None]))
    if family in (UMA, UMI):
        result[0, indoors] += 3 * np.floor(floor * (4 + np.floor(5 * storeys)))
    concrete, glass, coated_glass = 10 ** (-np.array([5 + 4 * ghz, 2 + 0.2 * ghz, 23 + 0.3 * ghz]) / 10)
    high = (kind < settings.high_loss_share) & (family != RMA)
    passed = np.where(high, 0.7 * coated_glass + 0.3 * concrete, 0.3 * glass + 0.7 * concrete)
    scatter_db = np.where(high, 6.5, 4.4) * normal(branch(keys[indoors], 5))
    result[2, indoors] = depth_m = np.minimum(*depths) * (10 if family == RMA else 25)
    result[1, indoors] = 5 - 10 * log10(passed) + scatter_db + 0.5 * depth_m
    return result
