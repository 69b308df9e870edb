"""Utility, discrimination and calibration over hours laid end to end.

A figure that the data cannot give, such as an AUROC with one class, is NaN.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sepsis_cds.models.timeline import Floats

Numbers = NDArray[Any]

LABEL_LEAD_HOURS = 6  # a label turns 1 this long before onset
LATE_HOURS = 3  # after onset; later hours earn nothing
FALSE_FLAG = -0.05
_NEWTON_STEPS = 50


def onset_hour(labels: Numbers) -> int | None:
    """The row of true onset, which may lie past the end of the record."""
    return int(labels.argmax()) + LABEL_LEAD_HOURS if labels.any() else None


def utility_gains(labels: Iterable[Numbers]) -> tuple[Floats, float]:
    """What flagging each hour earns over not flagging it, and what the best flags earn in all.

    This is the PhysioNet 2019 utility: normalised, it is `gains[flags].sum() / best`.
    """
    stays = list(labels)
    onsets = [math.inf if (onset := onset_hour(stay)) is None else onset for stay in stays]
    hours = np.concatenate([np.arange(len(stay)) for stay in stays])
    since_onset = hours - np.repeat(onsets, [len(stay) for stay in stays])
    flagged = np.interp(since_onset, [-12.3, -6, LATE_HOURS], [FALSE_FLAG, 1, 0])
    unflagged = np.interp(since_onset, [-6, LATE_HOURS], [0, -2])
    gains = np.where(since_onset <= LATE_HOURS, flagged - unflagged, 0)
    return gains, float(gains.clip(min=0).sum())


def utility(gains: Floats, flags: Numbers, weights: Numbers | None = None) -> float:
    """0 for never flagging and 1 for the best flags."""
    weighted = gains if weights is None else gains * weights
    return ratio((weighted * flags).sum(), weighted.clip(min=0).sum())


def best_threshold(
    gains: Floats, scores: Numbers, weights: Numbers | None = None
) -> tuple[float, float]:
    """The threshold at which `scores >= threshold` earns the most, and that utility."""
    weighted = gains if weights is None else gains * weights
    thresholds, level = np.unique(scores, return_inverse=True)
    earned = np.bincount(level, weighted)[::-1].cumsum()
    best = int(earned.argmax())
    return float(thresholds[::-1][best]), ratio(earned[best], weighted.clip(min=0).sum())


class Ranking:
    """Scores sorted once, so that each reweighting costs a single pass."""

    def __init__(self, labels: Numbers, scores: Numbers) -> None:
        positive = np.asarray(labels) > 0
        falling = -np.asarray(scores, dtype=np.float64)
        steps = np.unique(falling[positive])
        # Only the scores of positives move a curve: odd levels tie with one, even ones lie between.
        level = steps.searchsorted(falling, "left") + steps.searchsorted(falling, "right")
        self._cell, self._levels = 2 * level + positive, 2 * len(steps) + 1

    def counts(self, weights: Numbers | None = None) -> tuple[Floats, Floats]:
        """True and false positives as the threshold falls."""
        cells = np.bincount(self._cell, weights, 2 * self._levels).astype(np.float64)
        return cells[1::2].cumsum(), cells[::2].cumsum()

    def auroc(self, weights: Numbers | None = None) -> float:
        true, false = (np.append(0, count) for count in self.counts(weights))
        return ratio(float(np.trapezoid(true, false)), true[-1] * false[-1])

    def auprc(self, weights: Numbers | None = None) -> float:
        """Average precision."""
        true, false = self.counts(weights)
        precision = np.divide(true, true + false, out=np.zeros(len(true)), where=true > 0)
        return ratio((np.diff(true, prepend=0) * precision).sum(), true[-1])


def auroc(labels: Numbers, scores: Numbers, weights: Numbers | None = None) -> float:
    return Ranking(labels, scores).auroc(weights)


def auprc(labels: Numbers, scores: Numbers, weights: Numbers | None = None) -> float:
    return Ranking(labels, scores).auprc(weights)


def logit(risks: Floats) -> Floats:
    inside = np.clip(risks, 1e-12, 1 - 1e-12)
    return np.log(inside / (1 - inside))


def logistic_fit(
    labels: Numbers, scores: Floats, weights: Numbers | None = None
) -> tuple[float, float]:
    """Slope and intercept of the labels' log-odds on the scores; NaN where no finite fit exists."""
    weights = np.ones(len(scores)) if weights is None else weights
    positive, negative = (weights > 0) & (labels > 0), (weights > 0) & (labels == 0)
    low, high = scores[negative], scores[positive]
    if not (len(low) and len(high) and low.max() > high.min() and high.max() > low.min()):
        return math.nan, math.nan
    design = np.stack([scores, np.ones(len(scores))])

    def loss(fit: Floats) -> float:
        odds = fit @ design
        return float(weights @ (np.logaddexp(0, odds) - positive * odds))

    fit = np.array([0, math.log(weights[positive].sum() / weights[negative].sum())])
    current = loss(fit)
    for _ in range(_NEWTON_STEPS):
        risk = 0.5 + 0.5 * np.tanh(fit @ design / 2)
        curvature = (design * (weights * risk * (1 - risk))) @ design.T
        step = np.linalg.lstsq(curvature, design @ (weights * (positive - risk)))[0]
        if np.abs(step).max() < 1e-6:
            break
        while (lower := loss(fit + step)) > current:  # a full step overshoots on rare outcomes
            step /= 2
        fit, current = fit + step, lower
    return float(fit[0]), float(fit[1])


def calibration_slope(labels: Numbers, risks: Floats, weights: Numbers | None = None) -> float:
    """1 is right; below it the risks are too extreme, above it too timid."""
    return logistic_fit(labels, logit(risks), weights)[0]


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
