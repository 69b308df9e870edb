"""When the data cannot support a number."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from sepsis_cds.models.manifest import Manifest
from sepsis_cds.models.timeline import ADULT_AGE, LOOKBACK_HOURS, Timeline
from sepsis_cds.models.variables import BY_NAME, COLUMN

# One variable of each group must be fresh.
REQUIRED = (("HR",), ("SBP", "MAP"), ("Resp", "O2Sat"))


class Abstention(IntEnum):
    NONE = 0
    CHILD = 1
    STALE = 2
    SPARSE = 3
    UNFAMILIAR = 4


def abstentions(timeline: Timeline, manifest: Manifest) -> NDArray[np.int8]:
    """For each hour, why the service would give no number: an `Abstention`."""
    reasons = np.zeros(len(timeline), dtype=np.int8)
    required = [COLUMN[name] for group in REQUIRED for name in group]
    charted = ~np.isnan(timeline.values[:, required]).all(axis=1)
    reasons[_count_recent(charted, LOOKBACK_HOURS) < manifest.min_history_hours] = Abstention.SPARSE
    for group in REQUIRED:
        reasons[~_is_fresh(timeline, group)] = Abstention.STALE
    if timeline.age < ADULT_AGE:
        reasons[:] = Abstention.CHILD
    return reasons


def what_to_measure(timeline: Timeline) -> list[str]:
    """The required variables that are missing or stale in the last hour."""
    return [group[0] for group in REQUIRED if not _is_fresh(timeline, group)[-1]]


def _is_fresh(timeline: Timeline, group: tuple[str, ...]) -> NDArray[np.bool_]:
    measured = ~np.isnan(timeline.values[:, [COLUMN[name] for name in group]]).all(axis=1)
    return _count_recent(measured, BY_NAME[group[0]].fresh_hours + 1) > 0


def _count_recent(events: NDArray[np.bool_], hours: int) -> NDArray[np.int64]:
    total = np.cumsum(events)
    total[hours:] -= total[:-hours].copy()
    return total
