"""Logins in the database, so that every worker knows them and logging out ends them.

The cookie is the key to its row. A copy of the database yields no login and no access token.
"""

import hashlib
import time

import orjson
from cryptography.fernet import Fernet
from pydantic import TypeAdapter
from sqlalchemy import select

from sepsis_cds.cds_service.pages.viewer import Viewer
from sepsis_cds.cds_service.store.audit_log import Entry
from sepsis_cds.cds_service.store.database import Database
from sepsis_cds.cds_service.store.tables import logins


def start(database: Database, viewer: Viewer, seconds: float, entry: Entry) -> str:
    """Returns the key, for the cookie."""
    key, now = Fernet.generate_key().decode(), time.time()
    sealed = Fernet(key).encrypt(orjson.dumps(viewer))
    row = {"digest": _digest(key), "sealed": sealed, "expires_at": now + seconds}
    with database.transaction() as transaction:
        transaction.connection.execute(logins.delete().where(logins.c.expires_at < now))
        transaction.connection.execute(logins.insert(), row)
        transaction.audit.append(entry)
    return key


def find(database: Database, key: str) -> Viewer | None:
    live = (logins.c.digest == _digest(key)) & (logins.c.expires_at > time.time())
    with database.read() as connection:
        sealed = connection.scalar(select(logins.c.sealed).where(live))
    return sealed and TypeAdapter(Viewer).validate_json(Fernet(key).decrypt(sealed))


def end(database: Database, key: str) -> None:
    with database.transaction() as transaction:
        transaction.connection.execute(logins.delete().where(logins.c.digest == _digest(key)))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
