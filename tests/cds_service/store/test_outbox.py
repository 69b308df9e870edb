from types import SimpleNamespace

import pytest
from sqlalchemy import select

from sepsis_cds.cds_service.store import outbox, tables
from sepsis_cds.cds_service.store.database import Database


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(outbox, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def connection(database_url, clock):
    with Database(database_url).transaction() as transaction:
        yield transaction.connection


def due_keys(connection):
    return [row.key for row in outbox.due(connection, 100)]


def test_the_oldest_goes_first_but_a_flag_passes_all_even_after_failing(connection, clock):
    for kind, key in [("risk", "old"), ("severity", "new"), ("flag", "alert")]:
        outbox.enqueue(connection, {kind: {"key": key}})
        clock.now += 1
    (flag,) = outbox.due(connection, 1)
    outbox.postpone(connection, flag, "down", refused=False)
    assert due_keys(connection) == ["old", "new"]
    clock.now += 1
    assert due_keys(connection) == ["alert", "old", "new"]


def test_a_flag_that_ends_while_it_is_being_written_is_written_again(connection):
    outbox.enqueue(connection, {"flag": {"key": "alert", "closed": None}})
    (being_written,) = outbox.due(connection, 1)
    outbox.enqueue(connection, {"flag": {"key": "alert", "closed": 5}})
    outbox.remove(connection, being_written.id)
    assert [row.content["closed"] for row in outbox.due(connection, 9)] == [5]


def test_waits_double_up_to_a_minute(connection, clock):
    outbox.enqueue(connection, {"risk": {"key": "a"}})
    waits = []
    for _ in range(8):
        outbox.postpone(connection, *outbox.due(connection, 1), "down", refused=False)
        waits.append(connection.scalar(select(tables.outbox.c.due_at)) - clock.now)
        clock.now += waits[-1]
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_pause_is_bounded_and_revives_nothing_refused(connection, clock):
    outbox.enqueue(connection, {"flag": {"key": "refused"}, "risk": {"key": "waiting"}})
    outbox.postpone(connection, *outbox.due(connection, 1), "no scope", refused=True)
    outbox.pause(connection, 10**9)
    clock.now += outbox.LONGEST_PAUSE_SECONDS - 1
    assert due_keys(connection) == []
    clock.now += 1
    assert due_keys(connection) == ["waiting"]
    assert outbox.problems(connection) == {"no scope": 1, "not yet tried": 1}


def test_refused_flags_and_the_newest_results_are_tried_again_first(connection):
    for kind, key in [("flag", "alert"), ("risk", "old"), ("risk", "new")]:
        outbox.enqueue(connection, {kind: {"key": key}})
        outbox.postpone(connection, *outbox.due(connection, 1), "no scope", refused=True)
    outbox.retry_refused(connection, 2)
    assert due_keys(connection) == ["alert", "new"]
    outbox.retry_all(connection)
    assert sorted(due_keys(connection)) == ["alert", "new", "old"]
