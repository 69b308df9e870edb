"""The client tokens already seen, shared by all workers so that none can be replayed."""

import hashlib
import time

import orjson

from sepsis_cds.cds_service.store.database import Database
from sepsis_cds.cds_service.store.tables import used_tokens

CLOCK_SKEW_SECONDS = 600


def first_use(database: Database, issuer: str, token_id: str, expires_at: float) -> bool:
    digest = hashlib.sha256(orjson.dumps([issuer, token_id])).hexdigest()
    lapsed = used_tokens.c.expires_at < time.time() - CLOCK_SKEW_SECONDS
    with database.transaction() as transaction:
        transaction.connection.execute(used_tokens.delete().where(lapsed))
        insert = transaction.insert(used_tokens).values(digest=digest, expires_at=expires_at)
        new = insert.on_conflict_do_nothing().returning(used_tokens.c.digest)
        return transaction.connection.execute(new).first() is not None
