"""Scoring and explaining with trained trees.

Untested patients are seldom septic in the training records, but at a site that sends no results
everybody is untested. So an hour with no result in sight goes to trees that read vitals alone.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sepsis_cds.models.errors import InputError
from sepsis_cds.models.gbm.features import LABS, feature_names, features, sources
from sepsis_cds.models.gbm.forest import Forest
from sepsis_cds.models.manifest import Manifest
from sepsis_cds.models.model import Explanation
from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Timeline, Values
from sepsis_cds.models.variables import COLUMN

TREES_FILE, VITALS_FILE = "trees.txt", "vitals.txt"
_LEAST_PULL = 0.02  # log-odds


class Trees:
    def __init__(self, texts: Mapping[str, str], manifest: Manifest) -> None:
        self.manifest, self._clock = manifest, manifest.lookback_hours is None
        names = feature_names(clock=self._clock)
        self._results = [names.index(f"{lab}.last") for lab in LABS]
        self._all = _Reader(texts[TREES_FILE], names)
        self._vitals = _Reader(texts[VITALS_FILE], names) if VITALS_FILE in texts else self._all

    def predict(self, timelines: Sequence[Timeline]) -> Floats:
        return self._scores(self._features(timelines))

    def explain(self, timeline: Timeline, hours: int) -> Explanation:
        rows = self._features([timeline])[-hours:]
        forest = self._vitals if self._untested(rows[-1:])[0] else self._all
        return Explanation(self._scores(rows), forest.contributions(rows[-1], timeline))

    def _features(self, timelines: Sequence[Timeline]) -> Values:
        return features(timelines, self.manifest.inputs, clock=self._clock)

    def _untested(self, rows: Values) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(rows[:, self._results]).all(axis=1))

    def _scores(self, rows: Values) -> Floats:
        scores, untested = np.empty(len(rows)), self._untested(rows)
        for forest, hours in ((self._vitals, untested), (self._all, ~untested)):
            if hours.any():
                scores[hours] = forest.scores(rows[hours])
        return scores


class _Reader:
    """A forest, and the features and variables that it reads."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._forest = Forest(text)
        used, position = self._forest.feature_names, {name: at for at, name in enumerate(names)}
        if unknown := [name for name in used if name not in position]:
            raise InputError(
                f"These trees read the feature {unknown[0]}, which this release does not compute. "
                "Train the model again."
            )
        self._columns = np.array([position[name] for name in used])
        self._variables = sorted({variable for name in used for variable in sources(name)})
        links = [(at, self._variables.index(v)) for at, n in enumerate(used) for v in sources(n)]
        self._feature, self._variable = np.array(links).T
        self._is_sole_part = np.bincount(self._feature)[self._feature] == 1

    def scores(self, rows: Values) -> Floats:
        return self._forest.scores(rows.take(self._columns, axis=1))

    def contributions(self, row: Values, timeline: Timeline) -> dict[str, float]:
        """SHAP values by variable.

        A composite's goes mostly to those of its charted parts that pull the same way on their
        own, so that a fever's SIRS point is not put down to a normal pulse.
        """
        shap = self._forest.shap_values(row[self._columns])[self._feature]
        own = np.bincount(self._variable, shap * self._is_sole_part)
        measured = np.isfinite(timeline.values[-LOOKBACK_HOURS:]).sum(axis=0).tolist()
        charted = np.array([v in COLUMN and measured[COLUMN[v]] > 0 for v in self._variables])
        pull = np.maximum(own[self._variable] * np.sign(shap), 0) + _LEAST_PULL
        claim = np.where(charted[self._variable], pull, np.finfo(float).eps)
        shares = shap * claim / np.bincount(self._feature, claim)[self._feature]
        return dict(zip(self._variables, np.bincount(self._variable, shares).tolist(), strict=True))


def load(folder: Path, manifest: Manifest) -> Trees:
    if TREES_FILE not in manifest.checksums:
        raise InputError(f"The manifest in {folder} lists no {TREES_FILE}. Train the model again.")
    files = {TREES_FILE, VITALS_FILE} & manifest.checksums.keys()
    return Trees({name: (folder / name).read_text(encoding="utf-8") for name in files}, manifest)
