"""The project's targets, set for the PhysioNet 2019 test split, against an evaluation's figures."""

import math
from dataclasses import dataclass

from sepsis_cds.models.evaluation.bootstrap import Estimate
from sepsis_cds.models.evaluation.performance import Figures

_UNKNOWN = Estimate(math.nan)


@dataclass(frozen=True)
class Target:
    measure: str
    figure: Estimate
    target: str
    met: bool | None  # None where the data cannot say


def check_targets(figures: Figures, served: bool) -> list[Target]:
    overall = figures["overall"]
    if not served:
        unseen = {(*row["train"], row["test"]): row for row in figures["cross_site"]}
        a_to_b = unseen.get(("A", "B"), {}).get("utility", _UNKNOWN)
        return [
            _within("Utility", overall["utility"], low=0.46),
            _within("AUROC", overall["auroc"], low=0.86),
            _within("Utility, trained on site A and tested on B", a_to_b, low=0.3),
        ]
    return [
        _within("AUROC", overall["auroc"], low=0.83),
        _within("Utility", overall["utility"], low=0.38),
        _within("AUROC with the six vitals alone", figures["vitals_alone"]["auroc"], low=0.76),
        _within("Calibration slope", overall["calibration_slope"], 0.9, 1.1),
        _within("Mean risk over observed rate", overall["calibration_ratio"], 0.85, 1.15),
        _within("Septic stays alerted in the 24 h before onset", overall["septic_warned"], low=0.7),
        _within("Non-septic stays ever alerted", overall["non_septic_alerted"], high=0.2),
        _within(
            "Flag rate after hour 72 over that in hours 24-48, without sepsis",
            figures["long_stays"].get("ratio", _UNKNOWN),
            high=1.5,
        ),
        _within(
            "Largest change in risk when history older than 48 h is removed",
            Estimate(figures["history_cut"]["largest_change"]),
            high=1e-6,
        ),
        *(
            _within(f"Alerts over those of {name}, at equal sensitivity", _worse(both), high=0.5)
            for name, both in figures["burden"]["comparisons"].items()
        ),
    ]


def _worse(comparisons: Figures) -> Estimate:
    ratios = [row["ratio"] for row in comparisons.values() if not math.isnan(row["ratio"].value)]
    return max(ratios, key=lambda estimate: estimate.value, default=_UNKNOWN)


def _within(
    measure: str, figure: Estimate, low: float = -math.inf, high: float = math.inf
) -> Target:
    words = f"at most {high:g}" if math.isinf(low) else f"{low:g} to {high:g}"
    met = None if math.isnan(figure.value) else low <= figure.value <= high
    return Target(measure, figure, f"at least {low:g}" if math.isinf(high) else words, met)
