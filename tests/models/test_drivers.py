import math

import pytest

from sepsis_cds.models.drivers import top_drivers
from sepsis_cds.models.timeline import Timeline
from sepsis_cds.models.variables import VARIABLES
from tests.models.evaluation.toys import chart

_ = math.nan


def words(name, age=_, **columns):
    hours = len(next(iter(columns.values()), [0]))
    drivers = top_drivers(Timeline("s", chart(hours, **columns), age), {name: 1})
    return drivers[0].text if drivers else None


@pytest.mark.parametrize(
    ("name", "values", "text"),
    [
        ("HR", [80, 92, _, _, _, _, _, 118], "Heart rate 118/min, up from 92 in 6 h"),
        ("HR", [116, 118], "Heart rate 118/min"),
        ("HR", [60, 85], "Heart rate 85/min, up from 60 in 1 h, still in the usual range"),
        ("SBP", [120, _, 85], "Systolic pressure 85 mmHg, down from 120 in 2 h"),
        ("Temp", [39.2, _, _, 37], "Temperature 39.2 °C 3 h ago, since back to 37.0 °C"),
        ("Temp", [38.1, 38.6], "Temperature 38.6 °C, up from 38.1 in 1 h"),
        ("FiO2", [0.3, 0.6], "Inspired oxygen 60%, up from 30 in 1 h"),
        ("Lactate", [4.2, _, _, _], "Lactate 4.2 mmol/L (3 h ago)"),
        ("WBC", [7], "White cells 7.0 K/µL, tested recently and in the usual range"),
        ("Urine", [500, _, _, _, _, 20, 10, _, _], "Urine output 30 mL charted in 6 h (2 h ago)"),
        ("MechVent", [1], "On mechanical ventilation"),
    ],
)
def test_a_driver_gives_the_value_its_age_and_its_trend(name, values, text):
    assert words(name, **{name: values}) == text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("HR", [72, 74]),
        ("Temp", [37.8]),
        ("Lactate", [_]),
        ("Lactate", [9] + [_] * 48),
        ("WBC", [7] + [_] * 24),
        ("MechVent", [1, 0]),
    ],
)
def test_what_is_normal_absent_or_too_old_is_no_finding(name, values):
    assert words(name, **{name: values}) is None


def test_a_worked_out_mean_pressure_is_called_an_estimate():
    assert words("MAP", SBP=[90], DBP=[45]) == "Mean arterial pressure about 60 mmHg"
    assert words("MAP", SBP=[90, 120], DBP=[45, 60], MAP=[_, 82]) == (
        "Mean arterial pressure about 60 mmHg 1 h ago, since back to 82 mmHg"
    )


def test_age_is_named_only_when_old_and_sex_never():
    ages = [words("Age", age) for age in (_, 40, 71.6, 97)]
    assert ages == [None, None, "Age 71", "Age 90 or over"]
    assert words("Sex") is None


def test_drivers_are_the_largest_that_raise_the_score():
    stay = Timeline("s", chart(1, HR=130, Resp=30, Temp=39, SBP=80, WBC=20, O2Sat=85))
    weights = {"HR": 0.2, "Lactate": 0.9, "Resp": 0.5, "Temp": -0.6, "SBP": 0.3, "WBC": 0.01}
    assert [d.variable for d in top_drivers(stay, weights)] == ["Resp", "SBP", "HR"]
    assert [d.weight for d in top_drivers(stay, weights, most=2)] == [0.5, 0.3]


@pytest.mark.parametrize("variable", VARIABLES, ids=lambda variable: variable.name)
def test_every_variable_can_be_put_in_words(variable):
    texts = [words(variable.name, **{variable.name: [v]}) for v in variable.plausible]
    assert any(texts)
    assert not any(code in text for text in filter(None, texts) for code in ("[", "{", "nan"))
