import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from sepsis_cds.cds_service.store.database import Database
from sepsis_cds.cds_service.store.tables import used_tokens
from sepsis_cds.cds_service.store.used_tokens import CLOCK_SKEW_SECONDS, first_use


def test_a_token_sent_to_many_workers_at_once_passes_once(database_url):
    workers, later = [Database(database_url) for _ in range(6)], time.time() + 300
    with ThreadPoolExecutor(len(workers)) as pool:
        assert sum(pool.map(lambda database: first_use(database, "ehr", "1", later), workers)) == 1


def test_issuers_do_not_use_up_each_others_ids_and_no_id_is_stored(database_url):
    database, later = Database(database_url), time.time() + 300
    pairs = [("ehr", "-secret"), ("ehr-", "secret"), ("other", "secret")]
    assert all(first_use(database, *pair, later) for pair in pairs)
    with database.read() as connection:
        assert "secret" not in str(connection.execute(select(used_tokens)).all())


def test_a_token_is_forgotten_only_when_no_machines_clock_can_accept_it(database_url):
    database, now = Database(database_url), time.time()
    for name, expired_at in {"recent": now - 1, "old": now - CLOCK_SKEW_SECONDS - 1}.items():
        assert first_use(database, "ehr", name, expired_at)
    assert [first_use(database, "ehr", name, now) for name in ("recent", "old")] == [False, True]
