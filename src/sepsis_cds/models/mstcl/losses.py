"""What training minimises."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sepsis_cds.models.mstcl.batches import Batch
from sepsis_cds.models.mstcl.network import ONSET_QUANTILES, Outputs

EASY_MARGIN = 0.25
HARD_MARGIN = 0.2


@dataclass(frozen=True)
class Objective:
    """The weight of each loss beside the prediction loss."""

    negative_segments: float = 0.06
    whole_sequences: float = 0.06
    onset: float = 0.06
    forecast: float = 0.08

    def __call__(self, outputs: Outputs, batch: Batch) -> Tensor:
        score, onset, embedding, forecast = (output[: len(batch.label)] for output in outputs)
        prediction = functional.binary_cross_entropy_with_logits(
            score + batch.offset, batch.label, weight=batch.weight
        )
        easy, hard = contrastive_losses(embedding, batch)
        return (
            prediction
            + self.negative_segments * easy
            + self.whole_sequences * hard
            + self.onset * quantile_loss(onset, batch.hours_to_onset.log1p())
            + self.forecast * forecast_loss(forecast, batch.next_vitals)
        )


def contrastive_losses(embedding: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Positive segments against segments of non-septic stays, and against whole septic stays."""
    positive = batch.label > 0
    # A stay with no hour before its positive segment would be its own negative.
    has_quiet_hours = torch.isin(batch.stay, batch.stay[batch.septic & ~positive])
    anchors = pooled(embedding, batch.stay, positive)
    negatives = pooled(embedding, batch.stay, batch.segment & ~batch.septic)
    wholes = pooled(embedding, batch.stay, has_quiet_hours)
    return triplet_loss(anchors, negatives, EASY_MARGIN), triplet_loss(anchors, wholes, HARD_MARGIN)


def pooled(embedding: Tensor, stay: Tensor, chosen: Tensor) -> Tensor:
    """The direction of the mean over the chosen hours, for each stay that has some."""
    members = (stay[chosen].unique()[:, None] == stay) & chosen
    return functional.normalize(members.to(embedding.dtype) @ embedding, dim=-1)


def triplet_loss(positives: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """Zero once each positive is nearer the other positives than any negative, by the margin."""
    if len(positives) < 2:
        return positives.new_zeros(())
    alike = ((positives @ positives.T).sum(dim=1, keepdim=True) - 1) / (len(positives) - 1)
    return _mean(functional.relu(positives @ negatives.T - alike + margin))


def quantile_loss(quantiles: Tensor, truth: Tensor) -> Tensor:
    known = ~truth.isnan()
    error, levels = truth[known, None] - quantiles[known], quantiles.new_tensor(ONSET_QUANTILES)
    return _mean(torch.maximum(levels * error, (levels - 1) * error))


def forecast_loss(forecast: Tensor, truth: Tensor) -> Tensor:
    known = ~truth.isnan()
    return _mean(functional.smooth_l1_loss(forecast[known], truth[known], reduction="none"))


def _mean(losses: Tensor) -> Tensor:
    return losses.sum() / max(losses.numel(), 1)
