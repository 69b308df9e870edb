import lightgbm
import numpy as np
import pytest

from sepsis_cds.models.gbm.features import features
from sepsis_cds.models.gbm.forest import Forest
from sepsis_cds.models.model import WEIGHTS
from tests.models.random_stays import random_stay


def assert_agrees_with_lightgbm(text, rows):
    ours, theirs = Forest(text), lightgbm.Booster(model_str=text)
    np.testing.assert_allclose(ours.scores(rows), theirs.predict(rows, raw_score=True), atol=1e-12)
    shap = theirs.predict(rows[:20], pred_contrib=True)[:, :-1]
    np.testing.assert_allclose([ours.shap_values(row) for row in rows[:20]], shap, atol=1e-6)


@pytest.mark.parametrize(("leaves", "fewest"), [(2, 5), (8, 5), (17, 5), (64, 2), (8, 10**4)])
def test_any_trees_agree_with_lightgbm(leaves, fewest):
    """With gaps seen and unseen in training, features met twice on a path, and bare roots."""
    rng = np.random.default_rng(leaves)
    rows = rng.normal(size=(600, 4)).round(1).astype(np.float32)
    targets = np.sin(3 * rows).sum(axis=1)
    gaps = rng.random((600, 2)) < 0.3
    rows[:, :2][gaps] = np.nan
    parameters = {"num_leaves": leaves, "min_data_in_leaf": fewest, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(rows, targets + 3 * gaps[:, 0]), 8)
    rows = np.concatenate([rows + np.float32(0.05), rows])  # onto the thresholds, too
    rows[rng.random(rows.shape) < 0.1] = np.nan
    assert_agrees_with_lightgbm(booster.model_to_string(), rows)


def test_the_served_trees_agree_with_lightgbm():
    rows = features([random_stay(seed, 30) for seed in range(10)])[::-1]
    assert_agrees_with_lightgbm((WEIGHTS / "gbm" / "trees.txt").read_text(), rows)
