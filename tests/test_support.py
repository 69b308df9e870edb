"""The test servers do what other tests rely on."""

import pytest
import redis
import sqlalchemy as sa

from tests.support.servers import REPOSITORY

pytest_plugins = ["pytester"]


def test_postgres_keeps_committed_rows_but_drops_connections_on_restart(postgres):
    engine = sa.create_engine(postgres.new_database())
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE kept AS SELECT 7 AS value"))
    postgres.restart()
    query = sa.text("SELECT value FROM kept")
    with pytest.raises(sa.exc.OperationalError), engine.connect() as connection:
        connection.execute(query)
    with engine.connect() as connection:
        assert connection.scalar(query) == 7
    engine.dispose()


def test_redis_loses_its_data_on_restart(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        assert client.set("lost", 1)
    redis_server.restart()
    with redis.Redis.from_url(redis_server.url) as client:
        assert client.get("lost") is None


@pytest.mark.parametrize(("ci", "outcome"), [("", {"skipped": 1}), ("true", {"errors": 1})])
def test_real_records_stay_off_a_remote_server_and_ci_allows_no_skip(
    pytester, monkeypatch, ci, outcome
):
    monkeypatch.setenv("CI", ci)
    pytester.makeconftest((REPOSITORY / "tests/conftest.py").read_text())
    pytester.makepyfile("def test_real_records(local_hapi_url): pass")
    result = pytester.runpytest("--fhir-url=https://fhir.invalid/r4", "-p", "no:cacheprovider")
    result.assert_outcomes(**outcome)
