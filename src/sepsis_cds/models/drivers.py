"""A model's contributions, in a clinician's words."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sepsis_cds.models.timeline import LOOKBACK_HOURS, Timeline
from sepsis_cds.models.variables import BY_NAME


@dataclass(frozen=True)
class Driver:
    variable: str
    text: str  # such as "Heart rate 118/min, up from 92 in 6 h"
    weight: float


def top_drivers(
    timeline: Timeline, contributions: Mapping[str, float], most: int = 4
) -> list[Driver]:
    """The measured variables that raise the last hour's score most."""
    drivers = []
    for name, weight in sorted(contributions.items(), key=lambda item: -item[1]):
        if weight > 0 and name in BY_NAME:
            values = timeline.column(name)[-LOOKBACK_HOURS:]
            measured = values[~np.isnan(values)]
            if len(measured):
                variable = BY_NAME[name]
                text = f"{variable.label} {measured[-1]:.3g} {variable.unit}"
                drivers.append(Driver(name, text, weight))
    return drivers[:most]
