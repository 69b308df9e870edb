"""Train the served trees, or the `challenge` trees that also see the clock."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from tqdm import tqdm

from sepsis_cds.models.datasets.split import Split, split_of
from sepsis_cds.models.errors import InputError
from sepsis_cds.models.evaluation.cohort import batches, is_septic, labelled
from sepsis_cds.models.evaluation.report import make_folder
from sepsis_cds.models.gbm.examples import examples
from sepsis_cds.models.gbm.features import INPUTS, VITALS, feature_names, sources
from sepsis_cds.models.gbm.model import TREES_FILE, VITALS_FILE, Trees
from sepsis_cds.models.manifest import Manifest
from sepsis_cds.models.thresholds import tune
from sepsis_cds.models.timeline import LOOKBACK_HOURS, Timeline

CHALLENGE = "challenge"
FEWEST_OF_EACH: dict[Split, int] = {"train": 10, "validation": 3}

_AMPLE_CASES = 1000
_PARAMETERS: dict[str, Any] = {
    "objective": "cross_entropy",
    "num_leaves": 16,
    "max_depth": 5,
    "extra_trees": True,
    "max_bin": 31,
    "bin_construct_sample_cnt": 50_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_LEAF_SHARE = 0.002  # of the examples, at least
_L2_SHARE = 0.0008


class _Forest(NamedTuple):
    reads: Callable[[str], bool]  # a feature, by its name
    trees: int
    parameters: dict[str, Any]


def _is_bedside(feature: str) -> bool:
    return set(sources(feature)) <= {*VITALS, "Age", "Sex"} and not feature.startswith("MAP.rate")


_SERVED = {
    TREES_FILE: _Forest(lambda _: True, 550, {"learning_rate": 0.07, "feature_fraction": 0.08}),
    VITALS_FILE: _Forest(_is_bedside, 450, {"learning_rate": 0.07, "feature_fraction": 0.15}),
}
_CHALLENGE = {
    TREES_FILE: _Forest(lambda _: True, 550, {"learning_rate": 0.07, "feature_fraction": 0.08}),
}


def train(
    stays: Sequence[Timeline],
    output: Path,
    *,
    seed: int = 0,
    name: str = "gbm",
    variables: Sequence[str] | None = None,
) -> Manifest:
    """Fit on the train split, and set calibration and thresholds on validation.

    The model reads those of `variables` that the training stays have.
    """
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}, not {seed}.")
    training, validation = _split(stays, "train"), _split(stays, "validation")
    inputs = _inputs(training, INPUTS if variables is None else variables)
    make_folder(output)
    if inputs != INPUTS:
        training = [stay.keeping(inputs) for stay in training]
    texts = _grow_forests(training, seed, clock=name == CHALLENGE)
    sites = ", ".join(sorted({stay.site for stay in training} - {""}))
    draft = Manifest(
        name=name,
        kind="gbm",
        inputs=inputs,
        lookback_hours=None if name == CHALLENGE else LOOKBACK_HOURS,
        settings={"seed": seed},
        data=f"{len(training):,} ICU stays{f' (site {sites})' if sites else ''}, "
        f"{sum(map(is_septic, training)):,} of them septic; "
        f"calibrated on {len(validation):,} others",
    )
    model = Trees(texts, draft)
    raw = np.concatenate([model.predict(batch) for batch in batches(validation, "Calibrating")])
    manifest = tune(draft, validation, raw)
    for file, text in texts.items():
        (output / file).write_text(text, encoding="utf-8", newline="\n")
    return manifest.save(output)


def _split(stays: Sequence[Timeline], split: Split) -> list[Timeline]:
    """In order of name, so that the order of a table's rows does not change the model."""
    chosen = labelled(stay for stay in stays if split_of(stay.stay) == split)
    septic, fewest = sum(map(is_septic, chosen)), FEWEST_OF_EACH[split]
    if min(septic, len(chosen) - septic) < fewest:
        raise InputError(
            f"The {split} split has {septic} septic stays and {len(chosen) - septic} others, and "
            f"training needs {fewest} of each. Check the labels, or add more stays."
        )
    return sorted(chosen, key=lambda stay: stay.stay)


def _inputs(stays: Sequence[Timeline], wanted: Sequence[str]) -> tuple[str, ...]:
    if unknown := [name for name in wanted if name not in INPUTS]:
        raise InputError(
            f"The trees cannot read '{unknown[0]}'. Choose among: {', '.join(INPUTS)}."
        )
    inputs = tuple(
        name
        for name in INPUTS
        if name in wanted and any(not np.isnan(stay.column(name)).all() for stay in stays)
    )
    if not inputs:
        raise InputError(
            "The training stays have no value of any variable that the model may read. Check "
            "the column names and the list of variables."
        )
    return inputs


def _grow_forests(stays: Sequence[Timeline], seed: int, *, clock: bool) -> dict[str, str]:
    """The text of each of the model's files."""
    names = feature_names(clock=clock)
    shown = examples(stays, np.random.default_rng(seed), clock=clock)
    cases = sum(map(is_septic, stays))
    texts = {}
    for file, forest in (_CHALLENGE if clock else _SERVED).items():
        columns = [at for at, name in enumerate(names) if forest.reads(name)]
        data = lightgbm.Dataset(
            shown.rows.take(columns, axis=1),
            shown.targets,
            weight=shown.weights,
            feature_name=[names[at] for at in columns],
        )
        parameters = _PARAMETERS | forest.parameters
        parameters |= {
            "seed": seed,
            "min_data_in_leaf": max(20, round(_LEAF_SHARE * len(shown.rows))),
            "lambda_l2": max(10, _L2_SHARE * len(shown.rows)),
        }
        share = max(0.1, min(1, cases / _AMPLE_CASES))  # few cases support few trees
        texts[file] = _boost(parameters, data, round(share * forest.trees))
    return texts


def _boost(parameters: dict[str, Any], data: lightgbm.Dataset, trees: int) -> str:
    with tqdm(total=trees, desc="Trees", unit="tree", disable=None, leave=False) as progress:

        def advance(_: object) -> None:
            progress.update()

        return lightgbm.train(parameters, data, trees, callbacks=[advance]).model_to_string()
