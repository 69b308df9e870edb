"""The index as it is served: a sum of curves, one or two for each signal, put on a 0-10 scale."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from sepsis_cds.models.manifest import Manifest
from sepsis_cds.models.model import Explanation
from sepsis_cds.models.severity.features import Rows, end_to_end, recent_mean
from sepsis_cds.models.severity.signals import SIGNALS
from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Timeline, Values

WEIGHTS_FILE = "curves.json"
_STAYS_AT_ONCE = 16  # small enough to stay in the processor's cache


class Curve(BaseModel, frozen=True, extra="forbid"):
    """What a reading adds to the raw score: linear between the knots, level beyond them."""

    signal: str
    half_life: float  # hours
    knots: list[float]
    points: list[float]
    typical: float  # the mean among patients who have the signal, and so what its absence adds


class Weights(BaseModel, frozen=True, extra="forbid"):
    curves: list[Curve]
    age: Curve
    midpoint: float = 0  # the raw score that is an index of 5
    spread: float = 1


class SeverityModel:
    def __init__(self, weights: Weights, manifest: Manifest) -> None:
        self.weights, self.manifest = weights, manifest
        self._signals = [SIGNALS[name] for name in {curve.signal for curve in weights.curves}]
        self._groups = defaultdict(list)
        for curve in weights.curves:
            arrays = np.array(curve.knots), np.array(curve.points)
            self._groups[curve.half_life, SIGNALS[curve.signal].span_hours].append((curve, arrays))
        curves = [curve for group in self._groups.values() for curve, _ in group]
        self._drivers = [SIGNALS[curve.signal].needs[0] for curve in curves] + ["Age"]
        self._typical = np.array([curve.typical for curve in (*curves, weights.age)])

    def predict(self, timelines: Sequence[Timeline]) -> Floats:
        return self._index(self.raw_scores(timelines))

    def raw_scores(self, timelines: Sequence[Timeline]) -> Floats:
        scores = [np.empty(0)]
        for start in range(0, len(timelines), _STAYS_AT_ONCE):
            stays = timelines[start : start + _STAYS_AT_ONCE]
            ages = np.repeat([stay.model_age for stay in stays], [len(stay) for stay in stays])
            scores.append(self._raw(*self._terms(*end_to_end(stays), ages)))
        return np.concatenate(scores)

    def explain(self, timeline: Timeline, hours: int) -> Explanation:
        """A contribution is how far the index would fall if that variable had been normal."""
        values, rows = end_to_end([timeline.cut(-(hours + LOOKBACK_HOURS - 1))])
        rows = rows[-hours:]
        points, known = self._terms(values, rows, np.full(len(rows), timeline.model_age))
        raw = self._raw(points, known)
        added: dict[str, float] = defaultdict(float)
        for name, point, share in zip(
            self._drivers, points[-1].tolist(), known[-1].tolist(), strict=True
        ):
            if share:
                added[name] += point * share
        index = self._index(raw)
        falls = index[-1] - self._index(raw[-1] - np.array(list(added.values())))
        return Explanation(index, dict(zip(added, falls.tolist(), strict=True)))

    def _terms(self, values: Values, rows: Rows, ages: Floats) -> tuple[Floats, Floats]:
        """For each row and curve, age last: its points, and how far the signal is known."""
        readings = {signal.name: signal.read(values) for signal in self._signals}
        terms = []
        for (half_life, span_hours), group in self._groups.items():
            points = [np.interp(readings[curve.signal], *arrays) for curve, arrays in group]
            terms.append(recent_mean(np.column_stack(points), rows, half_life, span_hours))
        age = np.interp(ages, self.weights.age.knots, self.weights.age.points)[:, None]
        terms.append((np.nan_to_num(age), np.isfinite(age).astype(np.float64)))
        return np.hstack([term[0] for term in terms]), np.hstack([term[1] for term in terms])

    def _raw(self, points: Floats, known: Floats) -> Floats:
        raw: Floats = ((points - self._typical) * known).sum(axis=1)
        return raw

    def _index(self, raw: Floats) -> Floats:
        return 5 + 5 * np.tanh((raw - self.weights.midpoint) / self.weights.spread)


def load(folder: Path, manifest: Manifest) -> SeverityModel:
    weights = Weights.model_validate_json((folder / WEIGHTS_FILE).read_bytes())
    return SeverityModel(weights, manifest)
