"""Statistics over the hours that lead up to each row, for many stays at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sepsis_cds.models.timeline import Values

Rows = NDArray[np.int32]

_SCALE = 100  # sums are kept in whole hundredths, so that older hours cancel exactly


class Windows:
    """Stays laid end to end. No window reaches into another stay or past the lookback."""

    def __init__(self, lengths: Sequence[int], lookback: int | None) -> None:
        self.row = np.arange(sum(lengths), dtype=np.int32)
        self.first = np.repeat(np.cumsum([0, *lengths[:-1]], dtype=np.int32), lengths)
        self.oldest = self.first if lookback is None else self.back(lookback - 1)

    def back(self, hours: int) -> Rows:
        """The row so many hours earlier, or the stay's first."""
        return np.maximum(self.row - hours, self.first)

    def newest(self, measured: NDArray[np.bool_]) -> Rows:
        """For each row and column, the row of the last measurement so far, or -1."""
        return np.maximum.accumulate(np.where(measured, self.row[:, None], -1), axis=0)

    def known(self, values: Values, newest: Rows, hours_ago: int = 0) -> Values:
        """The last value that was known so many hours ago."""
        rows = newest[np.maximum(self.row - hours_ago, 0)] if hours_ago else newest
        visible = rows >= self.oldest[:, None]
        if hours_ago:
            visible &= (self.row >= hours_ago)[:, None]
        found = values.take(rows * values.shape[1] + np.arange(values.shape[1]))
        return np.where(visible, found, np.nan)

    def hours_since(self, newest: Rows, cap: int) -> Values:
        """Never measured counts as the cap, so that a young stay looks like an old one."""
        hours = np.minimum(self.row[:, None] - newest, cap)
        return np.where(newest >= self.first[:, None], hours, cap).astype(np.float32)

    def sums(self, values: NDArray[np.generic], spans: Sequence[int]) -> list[NDArray[np.int64]]:
        total = np.zeros((len(values) + 1, values.shape[1]), dtype=np.int64)
        np.cumsum(values, axis=0, out=total[1:])
        return [total[1:] - total[self.back(span - 1)] for span in spans]

    def moments(self, values: Values, spans: Sequence[int]) -> list[tuple[Values, Values]]:
        """For each span, the mean and standard deviation of what was measured in it."""
        measured = ~np.isnan(values)
        whole = np.rint(np.where(measured, values, 0) * _SCALE).astype(np.int64)
        width, found = values.shape[1], []
        for sums in self.sums(np.concatenate([measured, whole, whole * whole], axis=1), spans):
            count, total, squares = sums[:, :width], sums[:, width:-width], sums[:, -width:]
            scale = np.where(count > 0, count * _SCALE, np.nan)
            spread = np.where(count > 1, np.sqrt(count * squares - total * total), np.nan)
            found.append(((total / scale).astype(np.float32), (spread / scale).astype(np.float32)))
        return found

    def extremes(self, values: Values, longest: int) -> dict[int, tuple[Values, Values]]:
        """The lowest and highest values over 3, 6, 12, 24... hours, up to the longest span."""
        both = np.concatenate([-values, values], axis=1)
        both = np.fmax(both, np.fmax(both[self.back(1)], both[self.back(2)]))
        width, span, found = values.shape[1], 3, {}
        while span < longest:
            both = np.fmax(both, both[self.back(span)])
            span *= 2
            found[span] = -both[:, :width], both[:, width:]
        return found
