from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsis_cds.models.errors import InputError
from sepsis_cds.models.evaluation.cohort import Cohort, labelled
from sepsis_cds.models.evaluation.onsets import label_with_onsets
from sepsis_cds.models.timeline import Timeline, hour_of
from tests.models.evaluation.toys import chart

START = hour_of(datetime(2024, 7, 15, tzinfo=UTC).timestamp())
STAYS = [Timeline(name, chart(48, HR=80), start_hour=START) for name in ("ab", "007", "c")]


@pytest.fixture(scope="module")
def label(tmp_path_factory):
    def label(text, warn=pytest.fail, **options):
        path = tmp_path_factory.mktemp("onsets") / "onsets.csv"
        path.write_text(text, encoding="utf-8")
        return label_with_onsets(STAYS, path, warn=warn, **options)

    return label


def positive_rows(stays):
    return {stay.stay: np.flatnonzero(stay.labels).tolist() for stay in stays}


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("patient,onset\nab,2024-07-15T20:59:00Z\n", None),
        ("patient,onset\nab,2024-07-15T20:59:00Z\n", "Asia/Tokyo"),
        ("patient,onset\nPatient/ab,2024-07-16 01:30+05:30\nc,\n", None),
        ("patient,onset\nab,2024-07-15 16:00-04:00\nab,2024-07-16 16:00-04:00\n", None),
        ("patient,onset\nab,2023-01-01 16:00Z\nab,2024-07-15 20:00Z\n", None),
        ("Sepsis cases\n\nPatient ID;Onset time\n\nab;15.07.2024 22:00\n", "Europe/Berlin"),
        ("subject\tsepsis onset\nab\t7/15/2024 4:00 PM\n", "America/New_York"),
        ("stay,onset_hour\nab,20.5\n007,NA\n", None),
    ],
)
def test_each_way_to_write_an_onset_gives_the_same_labels(label, text, zone):
    stays = label(text, time_zone=zone)
    assert positive_rows(stays) == {"ab": list(range(14, 24)), "007": [], "c": []}
    assert [len(stay) for stay in stays] == [24, 48, 48]


def test_parquet_times_need_a_zone_too(tmp_path):
    frame = pl.DataFrame({"patient": ["ab"], "onset": [datetime(2024, 7, 15, 20, tzinfo=UTC)]})
    frame.write_parquet(path := tmp_path / "onsets.parquet")
    assert positive_rows(label_with_onsets(STAYS, path))["ab"][0] == 14
    frame.with_columns(pl.col("onset").dt.replace_time_zone(None)).write_parquet(path)
    with pytest.raises(InputError, match="no time zone"):
        label_with_onsets(STAYS, path)


@given(st.integers(0, 53))
def test_lead_time_counts_to_the_given_onset_even_in_the_first_hours(label, onset):
    cohort = Cohort(labelled(label(f"stay,onset_hour\nab,{onset}\n")[:1]))
    assert cohort.before_onset[0] == onset
    assert len(cohort.labels) == min(48, onset + 4)
    assert (cohort.labels == (cohort.before_onset <= 6)).all()


def test_each_admission_of_a_patient_gets_its_own_label(tmp_path):
    pulse = np.full(1000, np.nan)
    pulse[:30] = pulse[200:230] = pulse[900:930] = 80
    records = [
        Timeline("ab@2024-07-15", chart(1000, HR=pulse), start_hour=START),
        Timeline("ab", chart(40, HR=80), start_hour=START + 5000),
        Timeline("outpatient", chart(1, WBC=7), start_hour=START),
    ]
    (path := tmp_path / "onsets.csv").write_text("patient,onset\nab,2024-07-15 20:00Z\n")
    warnings = []
    stays = label_with_onsets(records, path, warn=warnings.append)
    assert [(s.stay, s.start_hour - START, len(s), s.labels.sum()) for s in stays] == [
        ("ab", 0, 24, 10),
        ("ab", 900, 30, 0),
        ("ab", 5000, 40, 0),
    ]
    assert [warning[:22] for warning in warnings] == [
        "Left out records witho",
        "Left out stays that be",
    ]


def test_onsets_that_label_nothing_are_reported_by_line(label):
    warnings = []
    strangers = "".join(f"stranger{n},9\n" for n in range(12))
    stays = label(f"stay,onset_hour\nab,20\n007,-1\nc,54\n{strangers}", warnings.append)
    assert positive_rows(stays) == {"ab": list(range(14, 24)), "c": []}
    unknown, before, after = warnings
    assert unknown.endswith("lines 5, 6, 7, 8, 9, 10, 11, 12, 13, 14 and 2 more.")
    assert "within 14 days" in before and before.endswith("line 3.")
    assert "not septic" in after and after.endswith("line 4.")


@pytest.mark.parametrize(
    ("rows", "zone", "message"),
    [
        ("ab,2024-07-15 20:00", None, "line 2: .* no time zone"),
        ("ab,2024-07-15", "UTC", "no time of day"),
        ("ab,07/08/2024 20:00", "UTC", "day/month or month/day"),
        ("ab,2024-07-15 20:00", "Mars/Olympus", "is no time zone"),
        ("ab,2024-10-27 01:30", "Europe/London", "clocks change"),
        ("ab,2024-03-31 01:30", "Europe/London", "clocks change"),
        (",2024-07-15 20:00Z", None, "no patient"),
        ("7,2024-07-15 20:00Z", None, "one is '007'"),
        ("AB,2024-07-15 20:00Z", None, "one is 'ab'"),
        ("mrn-1,2024-07-15 20:00Z", None, "medical record number"),
        ("", None, "holds no onset"),
        ("ab,2025-07-15 20:00Z", None, "same period"),
    ],
)
def test_what_would_be_a_guess_is_refused(label, rows, zone, message):
    with pytest.raises(InputError, match=message):
        label(f"patient,onset\n{rows}\n", time_zone=zone)


@pytest.mark.parametrize("header", ["patient,note,other", "patient,onset,onset_hour"])
def test_one_column_must_give_the_onset(label, header):
    with pytest.raises(InputError, match="exactly one"):
        label(f"{header}\nab,1,1\n")
