"""Scoring and explaining with trained trees."""

from collections.abc import Sequence
from pathlib import Path

import lightgbm
import numpy as np

from sepsis_cds.models.gbm.features import feature_names, features
from sepsis_cds.models.manifest import Manifest
from sepsis_cds.models.model import Explanation
from sepsis_cds.models.timeline import Floats, Timeline, Values

TREES_FILE = "trees.txt"


class Trees:
    def __init__(self, booster: lightgbm.Booster, manifest: Manifest) -> None:
        self.booster, self.manifest = booster, manifest
        self._clock = manifest.lookback_hours is None
        position = {name: at for at, name in enumerate(feature_names(clock=self._clock))}
        self._columns = np.array([position[name] for name in booster.feature_name()])
        # A composite's contribution is shared equally among its variables.
        sources = [name.partition(".")[0].split("+") for name in booster.feature_name()]
        self._variables = sorted({name for names in sources for name in names})
        self._shares = np.array([[(v in s) / len(s) for s in sources] for v in self._variables])

    def predict(self, timelines: Sequence[Timeline]) -> Floats:
        return self._run(self._features(timelines))

    def explain(self, timeline: Timeline, hours: int) -> Explanation:
        rows = self._features([timeline])[-hours:]
        shap = self._run(rows[-1:], pred_contrib=True)[0, :-1]
        by_variable = (self._shares * shap).sum(axis=1).tolist()
        return Explanation(self._run(rows), dict(zip(self._variables, by_variable, strict=True)))

    def _features(self, timelines: Sequence[Timeline]) -> Values:
        return features(timelines, clock=self._clock).take(self._columns, axis=1)

    def _run(self, rows: Values, *, pred_contrib: bool = False) -> Floats:
        # One thread: OpenMP's pool does not survive a fork.
        return np.asarray(
            self.booster.predict(rows, raw_score=True, pred_contrib=pred_contrib, num_threads=1)
        )


def load(folder: Path, manifest: Manifest) -> Trees:
    return Trees(lightgbm.Booster(model_str=(folder / TREES_FILE).read_text()), manifest)
