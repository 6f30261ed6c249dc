"""Values that are codes or counter faults and no measurements: 65535, 9999, -1.

One such value can outweigh all the others in a fit, so it is treated as unknown.
"""

from collections.abc import Collection

import numpy as np

from cellfield.core.arrays import Floats

# What exports write for a counter that has no value.
ERROR_CODES = (-1, -999, -9999, 9999, 2**16 - 1, 2**31 - 1, 2**32 - 1)
# These are codes in a column that comes nowhere near them, or has far fewer of each value near them.
LIKELY_CODES = (
    *(10**digits - 1 for digits in range(3, 13)),
    *(2**bits - less for bits in (8, 15, 16, 24, 31, 32, 63, 64) for less in (1, 2)),
)
_CANDIDATES = np.array([*ERROR_CODES, *LIKELY_CODES, -2, -99, *(-(2**bits) for bits in (15, 31, 63))], float)
# A column of nothing but these may hold states, in which -1 is no error code.
SPINS = (-1.0, 0.0, 1.0)
# Any other number is a code if it comes this often, and is this many times as far from zero as the next.
_FEWEST_REPEATS, _FAR_BEYOND, _BEYOND_SETTINGS = 3, 4, 1000
# Seconds of downtime are mostly zero, and sometimes those of a whole period.
_PERIODS_S = 300
# Among values of its own size, a code is this many times as common as any of them.
_SPIKE = 5
# -1 and -2 are values in a column that has others from here to zero, as a level in dB does.
NEAR_ZERO = -10
_SHORT_CODE, _LONG_CODE = 999, 9999
SAMPLE_SIZE = 8192
# Columns that take no more distinct values than this are levels, among which no code can be told.
FEWEST_ORDINARY_VALUES = 10


def codes_among(values: Floats, spared: Collection[float] = (), may_be_spins: bool = False) -> Floats:
    """The error codes in (n,) values of one column, in any share of its rows. `spared` numbers are none."""
    lowest, highest = _ends(values)
    candidates = _CANDIDATES.astype(values.dtype)
    reached = np.unique(candidates[(lowest <= candidates) & (candidates <= highest)])
    found = [code for code in reached if (values == code).any()]
    if not found and not (highest >= _SHORT_CODE or lowest < 0):
        return values[:0]
    if lowest == -1 and highest <= 1 and np.isin(known := values[~np.isnan(values)], SPINS).all():
        is_signs = highest == 1 and known.all()
        return np.array([] if may_be_spins or is_signs or -1 in spared else [-1], values.dtype)
    # A column that steps through -1 and -2 goes below zero.
    found = [code for code in found if not (code in (-1, -2) and -1 in found and -2 in found)]
    others = values[~np.isin(values, found) & ~np.isnan(values)] if found else values
    codes = [code for code in found if _stands_out(code, values, others)]
    codes += filter(lambda end: _is_far_beyond(end, others), _ends(others) if found else (lowest, highest))
    return np.array([code for code in codes if float(code) not in spared], values.dtype)


def _stands_out(code: float, values: Floats, others: Floats) -> bool:
    """Whether one of the `values` is a code. `others` are those that cannot be."""
    is_usual_code = code in np.array(ERROR_CODES, values.dtype)
    if code > 0:
        near = others[(others > code / 2) & (others < (2 * code if is_usual_code else np.inf))]
    else:
        near = others[(others >= min(2 * code, NEAR_ZERO)) & (others < (code / 2 if code < -2 else 0))]
    if not len(near):
        # A setting may be 255 in every row, and a count may reach it now and then.
        return is_usual_code or abs(code) >= _LONG_CODE or len(others) >= FEWEST_ORDINARY_VALUES
    if is_usual_code and code > 0 and np.mean(near % 1 == 0) < 0.05:
        return True  # Measurements with decimals do not hit it.
    if (n_rows := np.count_nonzero(values == code)) < _SPIKE:
        return False
    counts = np.unique(near, return_counts=True)[1]
    return bool(n_rows >= _SPIKE * counts.max()) and (is_usual_code or _is_varied(others))


def _is_far_beyond(end: float, values: Floats) -> bool:
    """Whether the lowest or highest value is a code of no known spelling, such as -9, 999.9 or 888888."""
    if not np.isfinite(end) or 0 <= end < _SHORT_CODE:
        return False
    # Any other negative value shows that a column goes below zero, unless the end is far from it too.
    bound = 0 if -_SHORT_CODE < end < 0 else end / _FAR_BEYOND
    n_beyond = np.count_nonzero(values < bound if end < 0 else values > bound)
    if n_beyond < _FEWEST_REPEATS or n_beyond > np.count_nonzero(values == end):
        return False
    rest = values[(values != end) & ~np.isnan(values)]
    if len(rest) < FEWEST_ORDINARY_VALUES or (end > 0 and end % _PERIODS_S == 0 and np.median(rest) == 0):
        return False
    return _is_varied(rest) or bool(0 < _BEYOND_SETTINGS * np.abs(rest).max() < abs(end))


def _is_varied(values: Floats) -> bool:
    """Whether a column holds measurements, and not a few settings."""
    return len(np.unique(values[:: len(values) // SAMPLE_SIZE + 1])) >= FEWEST_ORDINARY_VALUES


def _ends(values: Floats) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def code_note(name: str, code: float) -> str:
    """A sentence on a code in a column."""
    return f'"{name}" holds the error code {code:.12g}, which counts as unknown.'
