import pytest

from sepsis_cds.models.model import load_model
from sepsis_cds.models.synthetic import synthetic_cohort


@pytest.fixture(scope="session")
def shipped():
    return load_model("mstcl")


@pytest.fixture(scope="session")
def cohort():
    return synthetic_cohort(160, seed=1)
