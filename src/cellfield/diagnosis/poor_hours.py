"""The hours of the day at which cells are poor, in words."""

from functools import lru_cache
from itertools import chain

import numpy as np
from scipy.special import xlogy

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.parallel.threads import map_threads

_LONGEST_SPAN = 18
_CELLS_AT_ONCE = 1000  # whose counts stay in cache
# A span stands out at this log-likelihood ratio, which one poor hour in a single day just passes.
_STANDS_OUT = 4.0
# Spans are named if they hold this share of the poor snapshots, and are poor so many times as often.
_MOST, _TIMES_AS_OFTEN = 2 / 3, 2


def hours_in_words(poor: Ints, active: Ints) -> list[str]:
    """From (24, N) counts of the poor and the judged snapshots, texts such as `18:00 to 22:00`."""
    if poor.shape[1] > _CELLS_AT_ONCE:
        runs = [slice(start, start + _CELLS_AT_ONCE) for start in range(0, poor.shape[1], _CELLS_AT_ONCE)]
        texts = map_threads(lambda run: hours_in_words(poor[:, run], active[:, run]), runs)
        return list(chain.from_iterable(texts))
    first = _clearest_span(poor, active)
    second = _clearest_span(poor * ~first, active * ~first) & ~first

    def rate(hours: Bools) -> Floats:
        return np.asarray(poor.sum(axis=0, where=hours) / np.maximum(active.sum(axis=0, where=hours), 1))

    is_minor = poor.sum(axis=0, where=first) < _MOST * poor.sum(axis=0)
    hours = first | second & (is_minor | (rate(second) >= rate(first) / 2))
    is_regular = poor.sum(axis=0, where=hours) >= _MOST * poor.sum(axis=0)
    is_regular &= rate(hours) >= _TIMES_AS_OFTEN * rate(~hours)
    is_regular &= hours.any(axis=0) & (hours.sum(axis=0) <= _LONGEST_SPAN)
    otherwise = np.where(2 * poor.sum(axis=0) > active.sum(axis=0), "all day", "at any hour").tolist()
    return [
        _spans(tuple(own)) if regular else text
        for own, regular, text in zip(hours.T.tolist(), is_regular, otherwise, strict=True)
    ]


def _clearest_span(poor: Ints, active: Ints) -> Bools:
    """(24, N) the run of hours whose share of poor snapshots is the most clearly above that of the rest."""
    counts, cells = np.array([poor, active]), np.arange(poor.shape[1])
    whole, inside = counts.sum(axis=1, keepdims=True), np.zeros_like(counts)
    x_log_x = xlogy(numbers := np.arange(whole.max(initial=0) + 1), numbers)

    def log_likelihood(poor: Ints, active: Ints) -> Floats:
        """Of binomial counts, at their own share."""
        return np.asarray(x_log_x.take(poor) + x_log_x.take(active - poor) - x_log_x.take(active))

    best = log_likelihood(*whole)[0] + _STANDS_OUT
    start, length = np.zeros((2, len(cells)), int)
    for n_hours in range(1, _LONGEST_SPAN + 1):
        inside += np.roll(counts, 1 - n_hours, axis=1)
        fits = log_likelihood(*inside) + log_likelihood(*(whole - inside))
        fits[inside[0] * whole[1] <= whole[0] * inside[1]] = -np.inf
        likeliest = fits.argmax(axis=0)
        is_better = fits[likeliest, cells] > best
        best = np.maximum(best, fits[likeliest, cells])
        start[is_better], length[is_better] = likeliest[is_better], n_hours
    return np.asarray((np.arange(24)[:, None] - start) % 24 < length)


@lru_cache(maxsize=4096)
def _spans(hours: tuple[bool, ...]) -> str:
    """Each run of hours, which may pass midnight."""
    starts = [hour for hour in range(24) if hours[hour] and not hours[hour - 1]]
    ends = [next(end for end in range(start, 48) if not hours[end % 24]) for start in starts]
    return ", ".join(f"{a:02}:00 to {(b - 1) % 24 + 1:02}:00" for a, b in zip(starts, ends, strict=True))
