"""Causal features. Each is named `Variable.statistic`, or `One+Other.name` for a composite."""

from collections.abc import Iterator, Sequence

import numpy as np

from sepsis_cds.models.gbm.windows import Windows
from sepsis_cds.models.timeline import LOOKBACK_HOURS, Timeline, Values, empty_hours
from sepsis_cds.models.variables import COLUMN, VARIABLES

INPUTS = tuple(variable.name for variable in VARIABLES[: COLUMN["Platelets"] + 1])
VITALS = INPUTS[: COLUMN["Resp"] + 1]
LABS = INPUTS[len(VITALS) :]
FACTS = ("ICULOS", "HospAdmTime", "Unit1", "Unit2")

Block = tuple[Sequence[str], str, Values]  # the variables, the statistic, a column for each
_V = len(VITALS)


def features(timelines: Sequence[Timeline], *, clock: bool = False) -> Values:
    """A row for every hour of every stay, in the order of `feature_names`."""
    return np.concatenate([b[2] for b in _blocks(timelines, clock)], axis=1, dtype=np.float32)


def feature_names(*, clock: bool = False) -> list[str]:
    blocks = _blocks([Timeline("", empty_hours(1))], clock)
    return [f"{name}.{statistic}" for names, statistic, _ in blocks for name in names]


def _blocks(timelines: Sequence[Timeline], clock: bool) -> Iterator[Block]:
    lengths = [len(timeline) for timeline in timelines]
    windows = Windows(lengths, None if clock else LOOKBACK_HOURS)
    values = np.concatenate([timeline.values[:, : len(INPUTS)] for timeline in timelines])
    sbp, mean, dbp = (values[:, COLUMN[name]] for name in ("SBP", "MAP", "DBP"))
    np.copyto(mean, (sbp + 2 * dbp) / 3, where=np.isnan(mean))
    measured = ~np.isnan(values)
    newest = windows.newest(measured)
    last = windows.known(values, newest)
    yield INPUTS, "last", last
    people = np.array([(t.model_age, t.sex) for t in timelines], dtype=np.float32)
    yield ("Age", "Sex"), "value", np.repeat(people, lengths, axis=0)

    vitals, now = np.ascontiguousarray(values[:, :_V]), last[:, :_V]
    for hours in (3, 6, 12):
        yield VITALS, f"change{hours}", now - windows.known(vitals, newest[:, :_V], hours)
    moments = windows.moments(vitals, (6, 12, 24, 48))
    for span, (average, spread) in zip((6, 12, 24, 48), moments, strict=True):
        yield VITALS, f"mean{span}", average
        yield VITALS, f"sd{span}", spread
    yield VITALS, "rise24", now - moments[2][0]
    yield VITALS, "rise48", now - moments[3][0]
    yield VITALS, "drift48", moments[0][0] - moments[3][0]
    for span, (low, high) in windows.extremes(vitals, 48).items():
        yield VITALS, f"min{span}", low
        yield VITALS, f"max{span}", high

    labs = np.ascontiguousarray(values[:, _V:])
    low, high = windows.extremes(labs, 48)[48]
    yield LABS, "above_low", last[:, _V:] - low
    yield LABS, "below_high", high - last[:, _V:]
    yield INPUTS, "since", windows.hours_since(newest, 24)
    for span, count in zip((6, 24, 48), windows.sums(measured, (6, 24, 48)), strict=True):
        yield INPUTS, f"count{span}", count.astype(np.float32)
    yield from _composites(dict(zip(INPUTS, last.T, strict=True)))
    if clock:
        facts = np.array([[t.facts.get(f, np.nan) for f in FACTS] for t in timelines], np.float32)
        facts[:, 0] = np.nan_to_num(facts[:, 0], nan=1)
        hourly = np.repeat(facts, lengths, axis=0)
        hourly[:, 0] += windows.row - windows.first
        yield FACTS, "value", hourly


def _composites(v: dict[str, Values]) -> Iterator[Block]:
    def points(*criteria: np.ndarray) -> Values:
        return np.sum(criteria, axis=0, dtype=np.float32)

    for variables, name, column in (
        ("HR+SBP", "shock_index", v["HR"] / v["SBP"]),
        ("HR+MAP", "shock_index", v["HR"] / v["MAP"]),
        ("SBP+DBP", "pulse_pressure", v["SBP"] - v["DBP"]),
        ("O2Sat+FiO2", "ratio", v["O2Sat"] / v["FiO2"]),
        ("O2Sat+Resp", "ratio", v["O2Sat"] / v["Resp"]),
        ("BUN+Creatinine", "ratio", v["BUN"] / v["Creatinine"]),
        (
            "Temp+HR+Resp+WBC",
            "sirs",
            points(abs(v["Temp"] - 37) > 1, v["HR"] > 90, v["Resp"] > 20, abs(v["WBC"] - 8) > 4),
        ),
        (
            "MAP+Creatinine+Platelets+Bilirubin_total",
            "organs",
            points(
                v["MAP"] < 70,
                v["Creatinine"] >= 1.2,
                v["Creatinine"] >= 2,
                v["Platelets"] < 150,
                v["Platelets"] < 100,
                v["Bilirubin_total"] >= 1.2,
                v["Bilirubin_total"] >= 2,
            ),
        ),
    ):
        yield (variables,), name, column[:, None]
