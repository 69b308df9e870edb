"""The LightGBM recipes of the served and the `challenge` forests."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from tqdm import tqdm

from sepsis_cds.models.evaluation.cohort import is_septic
from sepsis_cds.models.gbm.examples import Examples, examples
from sepsis_cds.models.gbm.features import LABS, feature_names, sources
from sepsis_cds.models.gbm.model import TREES_FILE, VITALS_FILE
from sepsis_cds.models.timeline import Timeline


class _Recipe(NamedTuple):
    trees: int
    learning_rate: float
    feature_fraction: float
    leaves: int = 16
    depth: int = 5
    random_splits: bool = True
    left_out: tuple[str, ...] = ()  # variables


_SERVED = {
    TREES_FILE: _Recipe(600, 0.07, 0.08),
    VITALS_FILE: _Recipe(500, 0.08, 0.15, left_out=LABS),
}
_CHALLENGE = {TREES_FILE: _Recipe(1000, 0.025, 0.06, leaves=20, depth=6, random_splits=False)}

_AMPLE_CASES = 1000  # septic stays; fewer support fewer trees
_LEAF_SHARE, _L2_SHARE = 0.002, 0.0008  # of the number of examples

# Other things equal, a worse level of one of these never lowers the risk.
_LEVEL = re.compile(r"last|now|sirs|sofa|(mean|min|max)\d+")
# fmt: off
_WORSE = {
    **dict.fromkeys(["MAP", "SBP", "DBP", "O2Sat", "O2Sat+FiO2"], -1),
    **dict.fromkeys([
        "HR", "Resp", "FiO2", "BUN", "Creatinine", "Lactate", "Bilirubin_total", "HR+SBP",
        "Temp+HR+Resp", "Temp+HR+Resp+WBC", "Resp+O2Sat+SBP+HR+Temp",
        "MAP+Creatinine+Platelets+Bilirubin_total",
    ], 1),
}
# fmt: on


def grow_forests(stays: Sequence[Timeline], seed: int, *, clock: bool) -> dict[str, str]:
    """The text of each of the model's files."""
    shown = examples(stays, np.random.default_rng(seed), clock=clock)
    support = np.clip(sum(map(is_septic, stays)) / _AMPLE_CASES, 0.1, 1)
    return {
        file: _boost(shown, recipe._replace(trees=round(support * recipe.trees)), seed, clock)
        for file, recipe in (_CHALLENGE if clock else _SERVED).items()
    }


def _boost(shown: Examples, recipe: _Recipe, seed: int, clock: bool) -> str:
    columns = {
        name: column
        for column, name in enumerate(feature_names(clock=clock))
        if set(sources(name)).isdisjoint(recipe.left_out)
    }
    rows = shown.rows.take(list(columns.values()), axis=1)
    data = lightgbm.Dataset(rows, shown.targets, weight=shown.weights, feature_name=list(columns))
    parameters: dict[str, Any] = {
        "objective": "cross_entropy",
        "learning_rate": recipe.learning_rate,
        "num_leaves": recipe.leaves,
        "max_depth": recipe.depth,
        "feature_fraction": recipe.feature_fraction,
        "min_data_in_leaf": max(20, round(_LEAF_SHARE * len(rows))),
        "lambda_l2": max(10, _L2_SHARE * len(rows)),
        "monotone_constraints": [0 if clock else _direction(name) for name in columns],
        "extra_trees": recipe.random_splits,
        "max_bin": 31,
        "bin_construct_sample_cnt": 50_000,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    with tqdm(total=recipe.trees, desc="Trees", unit="tree", disable=None, leave=False) as progress:

        def advance(_: object) -> None:
            progress.update()

        return lightgbm.train(parameters, data, recipe.trees, callbacks=[advance]).model_to_string()


def _direction(feature: str) -> int:
    variables, _, statistic = feature.partition(".")
    if variables == "Temp":
        return int(statistic.startswith("max"))
    return _WORSE.get(variables, 0) if _LEVEL.fullmatch(statistic) else 0
