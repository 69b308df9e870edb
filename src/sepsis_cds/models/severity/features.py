"""Averages of recent readings, which do not depend on how often a unit charts."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Timeline, Values, empty_hours

FADE_HOURS = 6  # a last reading fades out at the end of its span, so the index does not jump

Rows = NDArray[np.intp]


def end_to_end(stays: Sequence[Timeline]) -> tuple[Values, Rows]:
    """One table with a lookback of empty hours before each stay, and the rows that are stays."""
    gap = empty_hours(LOOKBACK_HOURS - 1)
    lengths = [len(stay) for stay in stays]
    gaps_before = np.repeat(np.arange(1, len(stays) + 1), lengths)
    rows = np.arange(sum(lengths)) + gaps_before * len(gap)
    return np.concatenate([part for stay in stays for part in (gap, stay.values)]), rows


def recent_mean(
    readings: Floats, rows: Rows, half_life: float, span_hours: int
) -> tuple[Floats, Floats]:
    """For these rows and each column: the mean of the readings so far, the newest weighing most,
    and how far there is one to go by, from 0 to 1."""
    decay, fade = _kernels(half_life, span_hours)
    measured = ~np.isnan(readings)

    def weigh(kernel: Floats, table: Floats) -> Floats:
        windows = sliding_window_view(table, span_hours, axis=0).swapaxes(1, 2)
        first = rows[0] - span_hours + 1
        weighed: Floats = (kernel @ windows[first:])[rows - rows[0]]
        return weighed

    counts = measured.astype(np.float64)
    total, weight = weigh(decay, np.where(measured, readings, 0)), weigh(decay, counts)
    mean = np.divide(total, weight, out=np.zeros_like(total), where=weight > 0)
    return mean, np.minimum(weigh(fade, counts), 1)


@cache
def _kernels(half_life: float, span_hours: int) -> tuple[Floats, Floats]:
    age = np.arange(span_hours - 1, -1, -1)
    fade = np.minimum((span_hours - age) / FADE_HOURS, 1)
    return 0.5 ** (age / half_life) * fade, fade
