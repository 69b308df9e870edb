"""From a timeline to an assessment: the last hour for the bedside, or every hour for research."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sepsis_cds.models.abstention import Abstention, abstentions, what_to_measure
from sepsis_cds.models.drivers import Driver, top_drivers
from sepsis_cds.models.errors import InputError
from sepsis_cds.models.model import DEFAULT_MODEL, Model, load_model
from sepsis_cds.models.timeline import TREND_HOURS, Floats, Timeline


@dataclass(frozen=True)
class Assessment:
    """A patient's last hour. Trends end with that hour, and hold None where we abstain."""

    hour: int
    abstention: Abstention
    to_measure: list[str]
    risks: list[float | None]
    drivers: list[Driver]
    severities: list[float | None]
    severity_drivers: list[Driver]
    attention: list[float]
    onset_hours: tuple[float, float, float] | None

    @property
    def risk(self) -> float | None:
        return self.risks[-1]

    @property
    def severity(self) -> float | None:
        return self.severities[-1]


@dataclass(frozen=True)
class HourlyScores:
    """Every hour of some stays, end to end."""

    risk: Floats
    flag: NDArray[np.bool_]
    abstain: NDArray[np.bool_]
    alert: NDArray[np.bool_]


class Scorer:
    def __init__(self, risk_model: Model, severity_model: Model | None = None) -> None:
        self.risk_model, self.severity_model = risk_model, severity_model
        self.manifest = manifest = risk_model.manifest
        if manifest.policy is None or manifest.flag_at is None:
            raise InputError(f"'{manifest.name}' gives no risk of sepsis. Name a risk model.")
        self.policy, self.flag_at = manifest.policy, manifest.flag_at

    @classmethod
    def load(cls, model: str | Path = DEFAULT_MODEL, severity: str | Path = "severity") -> "Scorer":
        return cls(load_model(model), load_model(severity))

    def assess(self, timeline: Timeline) -> Assessment:
        reasons = abstentions(timeline, self.manifest)[-TREND_HOURS:]
        assessed = not reasons[-1]
        risk = self.risk_model.explain(timeline, TREND_HOURS)
        severity = self.severity_model and self.severity_model.explain(timeline, TREND_HOURS)

        def trend(scores: Floats) -> list[float | None]:
            pairs = zip(scores.tolist(), reasons.tolist(), strict=True)
            return [None if reason else score for score, reason in pairs]

        return Assessment(
            hour=timeline.last_hour,
            abstention=Abstention(reasons[-1]),
            to_measure=what_to_measure(timeline),
            risks=trend(self.manifest.calibration(risk.scores)),
            drivers=top_drivers(timeline, risk.contributions) if assessed else [],
            severities=trend(severity.scores) if severity else [None] * len(reasons),
            severity_drivers=(
                top_drivers(timeline, severity.contributions) if severity and assessed else []
            ),
            attention=list(risk.attention) if assessed else [],
            onset_hours=risk.onset_hours if assessed else None,
        )

    def score(self, timelines: Sequence[Timeline]) -> HourlyScores:
        risk = self.manifest.calibration(self.risk_model.predict(timelines))
        abstain = np.concatenate([abstentions(t, self.manifest) for t in timelines]) > 0
        ends = np.cumsum([len(timeline) for timeline in timelines])
        stays = np.split(np.where(abstain, np.nan, risk), ends[:-1])
        alert = np.concatenate([self.policy.openings(stay) for stay in stays])
        return HourlyScores(risk, risk >= self.flag_at, abstain, alert)
