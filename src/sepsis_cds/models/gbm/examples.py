"""The hours that the trees learn from.

In the 2019 records nearly every long stay is septic, so any sign of a long history would act as
a clock. Most late hours are therefore shown with their history cut short, as are some early ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sepsis_cds.models.evaluation.cohort import Cohort, batches
from sepsis_cds.models.gbm.features import feature_names, features
from sepsis_cds.models.gbm.recharting import pieces, recharted
from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Timeline, Values

_EARLY_CUT, _LATE_CUT = 0.35, 0.8  # chosen so that a longer history alone moves no risk
_RECHARTED = 0.2
_QUIET_PER_SEPTIC_HOUR = 6  # adjacent quiet hours are near-duplicates, so few are needed


class Examples(NamedTuple):
    rows: Values
    targets: Floats  # what a flag would earn, as a share of the most that one can
    weights: Floats


def examples(stays: Sequence[Timeline], rng: np.random.Generator, *, clock: bool) -> Examples:
    cohort = Cohort(stays)
    targets = cohort.gains.clip(min=0) / cohort.gains.max()
    near = targets > 0
    quiet_share = min(1, _QUIET_PER_SEPTIC_HOUR * near.sum() / (~near).sum())
    # The earlier hours of septic stays are the hardest, and are drawn more often at less weight.
    weights = np.where(cohort.septic[cohort.stay] & ~near, max(quiet_share, 0.5), 1)
    drawn = rng.random(len(near)) < np.where(near, 1, quiet_share / weights)
    cut_share = 0 if clock else np.where(cohort.hour < LOOKBACK_HOURS, _EARLY_CUT, _LATE_CUT)
    is_cut = rng.random(len(near)) < cut_share

    rows = np.empty((drawn.sum(), len(feature_names(clock=clock))), dtype=np.float32)
    for cut in np.unique(is_cut).tolist():
        shown = is_cut == cut
        rows[shown[drawn]] = _rows(stays, drawn & shown, rng, cut=cut, clock=clock)
    return Examples(rows, targets[drawn], weights[drawn])


def _rows(
    stays: Sequence[Timeline],
    hours: NDArray[np.bool_],
    rng: np.random.Generator,
    *,
    cut: bool,
    clock: bool,
) -> Values:
    found, share = [], 0 if clock else _RECHARTED
    for batch in batches(stays, "Features"):
        charts = [recharted(stay, rng) if rng.random() < share else stay for stay in batch]
        if cut:
            charts = [piece for chart in charts for piece in pieces(chart, rng)]
        every = features(charts, clock=clock)
        wanted, hours = np.split(hours, [len(every)])
        found.append(every[wanted])
    return np.concatenate(found)
