"""What the tables hold for one stretch of hours, summed up by unit."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import ColumnElement, Connection, case, func, select

from sepsis_cds.cds_service.store.tables import episodes, feedback, patient_hours
from sepsis_cds.models.timeline import HOUR, Floats

OFF_CENSUS = "Off the census"
_hours = patient_hours.c


@dataclass(frozen=True)
class Inputs:
    """Each patient counts once, since one patient's hours are no independent evidence."""

    patients: int = 0
    values: dict[str, Floats] = field(default_factory=dict)  # of each patient who has one
    covered: dict[str, float] = field(default_factory=dict)  # patients with a fresh one, on average


@dataclass(frozen=True)
class Scores:
    hours: int = 0
    assessed: int = 0
    mean_risk: float | None = None
    # The rest are over the hours that both models scored.
    paired: int = 0
    live_mean: float | None = None
    candidate_mean: float | None = None
    live_high: int = 0
    candidate_high: int = 0
    both_high: int = 0


@dataclass
class Alerts:
    """By the time at which each opened. One alert may be both accepted and overridden."""

    opened: int = 0
    accepted: int = 0
    overridden: int = 0
    reasons: Counter[str | None] = field(default_factory=Counter)


def read_inputs(connection: Connection, hours: Iterable[int]) -> dict[str, Inputs]:
    query = select(_unit(_hours.unit), _hours.patient_id, _hours.fresh_values)
    rows = connection.execute(query.where(_hours.hour.in_(hours)).order_by(_hours.hour))
    charts: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for unit, patient_id, fresh_values in rows:
        charts[unit][patient_id].append(fresh_values)
    return {unit: _inputs(list(patients.values())) for unit, patients in charts.items()}


def read_scores(
    connection: Connection, hours: range, live_at: float, candidate_at: float
) -> dict[str, Scores]:
    paired = _hours.risk.is_not(None) & _hours.candidate_risk.is_not(None)
    live_high, candidate_high = _hours.risk >= live_at, _hours.candidate_risk >= candidate_at
    counted = (live_high, candidate_high, live_high & candidate_high)
    query = select(
        _hours.unit,
        func.count(),
        func.count(_hours.risk),
        func.avg(_hours.risk),
        func.count(case((paired, 1))),
        func.avg(case((paired, _hours.risk))),
        func.avg(case((paired, _hours.candidate_risk))),
        *(func.count(case((paired & condition, 1))) for condition in counted),
    ).where(_hours.hour.between(hours[0], hours[-1]))
    rows = connection.execute(query.group_by(_hours.unit))
    return {unit or OFF_CENSUS: Scores(*figures) for unit, *figures in rows}


def read_alerts(connection: Connection, weeks: range) -> dict[tuple[str, int], Alerts]:
    """By unit and the first hour of the week. `weeks` holds those hours."""
    recent = episodes.c.opened_at >= weeks.start * HOUR
    answers: dict[str, set[tuple[str, str | None]]] = defaultdict(set)
    given = select(feedback.c.episode_id, feedback.c.outcome, feedback.c.reason)
    for episode_id, outcome, reason in connection.execute(
        given.join(episodes, episodes.c.id == feedback.c.episode_id).where(recent)
    ):
        answers[episode_id].add((outcome, reason))

    found: dict[tuple[str, int], Alerts] = defaultdict(Alerts)
    opened = select(episodes.c.id, _unit(episodes.c.unit), episodes.c.opened_at).where(recent)
    for episode_id, unit, opened_at in connection.execute(opened):
        hour = int(opened_at // HOUR)
        week = found[unit, hour - (hour - weeks.start) % weeks.step]
        reasons = [reason for outcome, reason in answers[episode_id] if outcome == "overridden"]
        week.opened += 1
        week.accepted += any(outcome == "accepted" for outcome, _ in answers[episode_id])
        week.overridden += bool(reasons)
        week.reasons.update(reasons)
    return found


def _unit(column: ColumnElement[str]) -> ColumnElement[str]:
    return func.coalesce(column, OFF_CENSUS)


def _inputs(patients: list[list[dict[str, float]]]) -> Inputs:
    values: dict[str, list[float]] = defaultdict(list)
    covered: dict[str, float] = defaultdict(float)
    for hours in patients:
        for name in set().union(*hours):
            seen = [hour[name] for hour in hours if name in hour]
            values[name].append(seen[len(seen) // 2])
            covered[name] += len(seen) / len(hours)
    return Inputs(len(patients), {name: np.array(v) for name, v in values.items()}, dict(covered))
