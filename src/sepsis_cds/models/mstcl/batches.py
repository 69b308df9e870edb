"""Training batches: every septic stay and a sample of the others, charted as elsewhere."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sepsis_cds.models.evaluation.bootstrap import stay_of_hour
from sepsis_cds.models.evaluation.metrics import onset_hour
from sepsis_cds.models.mstcl.inputs import SPREAD, USUAL, encode, vitals_of
from sepsis_cds.models.thresholds import labels_of
from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Timeline, Values

BATCH_STAYS = 32
NEGATIVES_PER_CASE = 2
LONGEST_HOURS = 120
SEGMENT_HOURS = 10  # as long as the labelled end of a septic stay

# From the last edge on, every window is full and the network cannot tell the hours apart.
_HISTORY_EDGES = (2, 4, 8, 12, 18, 24, 36, LOOKBACK_HOURS)
_PRIOR_HOURS = 100  # pulls the rate of a thinly filled bin to the overall rate
_DROPPED_VITAL = 0.05
_THINNED_STAY = 0.2
_CARRIED_STAY = 0.05


class Example(NamedTuple):
    vitals: Values
    labels: NDArray[np.int8]


class Batch(NamedTuple):
    """`inputs` and `padded_stay` feed the network. The rest have a row for each real hour."""

    inputs: Tensor
    padded_stay: Tensor
    stay: Tensor
    label: Tensor
    septic: Tensor  # whether the hour belongs to a septic stay
    weight: Tensor
    offset: Tensor  # the log-odds of sepsis given only how much history there is
    segment: Tensor  # a few hours in a row, at a random place in each stay
    hours_to_onset: Tensor  # NaN where unknown
    next_vitals: Tensor  # scaled; NaN where unmeasured


class Batches:
    def __init__(self, stays: Sequence[Timeline], device: torch.device) -> None:
        examples = list(map(Example, map(vitals_of, stays), labels_of(stays)))
        self.cases = [
            Example(vitals[-LONGEST_HOURS:], labels[-LONGEST_HOURS:])
            for vitals, labels in examples
            if labels.any()
        ]
        self.others = [example for example in examples if not example.labels.any()]
        self.drawn = min(len(self.others), NEGATIVES_PER_CASE * len(self.cases))
        self.kept_share = self.drawn / len(self.others)
        self.offsets = history_log_odds(self.cases + self.others) - np.log(self.kept_share)
        self.device = device

    def __len__(self) -> int:
        return max(1, (len(self.cases) + self.drawn) // BATCH_STAYS)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        others = rng.choice(len(self.others), self.drawn, replace=False)
        examples = self.cases + [_cropped(self.others[index], rng) for index in others]
        for indices in np.array_split(rng.permutation(len(examples)), len(self)):
            yield self._batch([examples[index] for index in indices], rng)

    def _batch(self, examples: list[Example], rng: np.random.Generator) -> Batch:
        vitals, labels = zip(*examples, strict=True)
        stay, label = stay_of_hour(labels), np.concatenate(labels).astype(np.float32)
        hour = np.concatenate([np.arange(len(each)) for each in labels])
        septic = np.array([each.any() for each in labels])[stay]
        middle = rng.integers([len(each) for each in labels])[stay]
        # A stay that is positive from its first row may have turned septic at any earlier time.
        onset = np.array([None if each[0] else onset_hour(each) for each in labels], dtype=float)
        next_vitals = np.roll((np.concatenate(vitals) - USUAL) / SPREAD, -1, axis=0).clip(-4, 4)
        next_vitals[np.roll(hour, -1) == 0] = np.nan
        arrays = (
            *encode([recharted(each, rng) for each in vitals]),
            stay,
            label,
            septic,
            # Quiet hours of septic stays are all here, so each counts as little as a sampled one.
            np.where(septic & (label == 0), self.kept_share, 1).astype(np.float32),
            self.offsets[hour].astype(np.float32),
            abs(hour - middle + 0.5) < SEGMENT_HOURS / 2,
            (onset[stay] - hour).clip(min=0).astype(np.float32),
            next_vitals,
        )
        return Batch(*(torch.from_numpy(array).to(self.device) for array in arrays))


def history_log_odds(examples: Sequence[Example]) -> Floats:
    """The log-odds of a positive label in each hour of a stay, up to LONGEST_HOURS.

    Training adds this to the network's score and serving does not. Whatever the length of a
    record says about sepsis is thus explained already, and the network gains nothing from it.
    """
    labels = [example.labels[:LONGEST_HOURS] for example in examples]
    label = np.concatenate(labels)
    bin_of_hour = np.digitize(np.arange(LONGEST_HOURS), _HISTORY_EDGES)
    bins = np.concatenate([bin_of_hour[: len(each)] for each in labels])
    positives, hours = (np.bincount(bins, w, len(_HISTORY_EDGES) + 1) for w in (label, None))
    rate = (positives + _PRIOR_HOURS * label.mean()) / (hours + _PRIOR_HOURS)
    log_odds: Floats = np.log(rate / (1 - rate))[bin_of_hour]
    return log_odds


def recharted(vitals: Values, rng: np.random.Generator) -> Values:
    """Sometimes without a vital, sometimes charted less or more often."""
    vitals = vitals.copy()
    vitals[:, rng.random(vitals.shape[1]) < _DROPPED_VITAL] = np.nan
    habit = rng.random()
    if habit < _THINNED_STAY:
        vitals[rng.random(len(vitals)) < rng.uniform(0, 0.75)] = np.nan
    elif habit < _THINNED_STAY + _CARRIED_STAY:
        for _ in range(3):
            vitals[1:] = np.where(np.isnan(vitals[1:]), vitals[:-1], vitals[1:])
    return vitals


def _cropped(example: Example, rng: np.random.Generator) -> Example:
    start = rng.integers(max(1, len(example.labels) - LONGEST_HOURS + 1))
    hours = slice(start, start + LONGEST_HOURS)
    return Example(example.vitals[hours], example.labels[hours])
