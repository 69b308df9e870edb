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
        untested: NDArray[np.bool_] = np.isnan(rows[:, self._results]).all(axis=1)
        return untested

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
        parts = [sources(name) for name in used]
        self._members = np.array([[v in p for p in parts] for v in self._variables], dtype=float)

    def scores(self, rows: Values) -> Floats:
        return self._forest.scores(rows.take(self._columns, axis=1))

    def contributions(self, row: Values, timeline: Timeline) -> dict[str, float]:
        """SHAP values by variable. A composite's goes to its charted parts, if it has any."""
        charted = (~np.isnan(timeline.values[-LOOKBACK_HOURS:]).all(axis=0)).tolist()
        claim = np.array(
            [1 if v in COLUMN and charted[COLUMN[v]] else 1e-9 for v in self._variables]
        )
        shares = self._forest.shap_values(row[self._columns]) / (claim @ self._members)
        return dict(zip(self._variables, (claim * (self._members @ shares)).tolist(), strict=True))


def load(folder: Path, manifest: Manifest) -> Trees:
    if TREES_FILE not in manifest.checksums:
        raise InputError(f"The manifest in {folder} lists no {TREES_FILE}. Train the model again.")
    files = {TREES_FILE, VITALS_FILE} & manifest.checksums.keys()
    return Trees({name: (folder / name).read_text(encoding="utf-8") for name in files}, manifest)
