"""Train the severity index on stays whose outcome is known."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sepsis_cds.models.datasets.split import split_of
from sepsis_cds.models.manifest import Manifest
from sepsis_cds.models.severity.design import design
from sepsis_cds.models.severity.model import WEIGHTS_FILE, SeverityModel
from sepsis_cds.models.severity.ranking import fit, ranking_loss
from sepsis_cds.models.timeline import Timeline
from sepsis_cds.models.variables import BY_NAME


def train(stays: Sequence[Timeline], output: Path, *, seed: int = 0) -> Manifest:
    training = [stay.cut(0, 48) for stay in stays if split_of(stay.stay) == "train"]
    rng = np.random.default_rng(seed)
    table = design(training, list(BY_NAME))
    died = np.array([stay.facts["Death"] == 1 for stay in training])
    weights = table.weights(fit(table, ranking_loss(died, rng), rng))
    manifest = Manifest(name="severity", kind="severity", inputs=tuple(BY_NAME))
    low, high = np.quantile(SeverityModel(weights, manifest).raw_scores(training), (0.05, 0.95))
    spread = (high - low) / (np.arctanh(0.6) - np.arctanh(-0.8))
    scale = {"midpoint": high - spread * np.arctanh(0.6), "spread": spread}
    output.mkdir(parents=True, exist_ok=True)
    (output / WEIGHTS_FILE).write_text(weights.model_copy(update=scale).model_dump_json() + "\n")
    return manifest.save(output)
