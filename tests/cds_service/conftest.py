import pytest

from tests.support.ward import Ward


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/service.db"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, sqlite_url):
    if request.param == "sqlite":
        return sqlite_url
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def ward(sandbox_url, sqlite_url):
    return Ward(sandbox_url, sqlite_url)
