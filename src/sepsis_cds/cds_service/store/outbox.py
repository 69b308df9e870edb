"""Results that wait to be written to FHIR. They are queued in the transaction that makes them."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import Connection, func, select

from sepsis_cds.cds_service.store.tables import AnyRow, outbox

Kind = Literal["risk", "severity", "flag"]
LONGEST_WAIT_SECONDS = 60
_INSERT = outbox.insert()


def enqueue(connection: Connection, results: Mapping[Kind, Mapping[str, Any]]) -> None:
    """Queue each kind's content. Flags go ahead of all else, and replace their earlier state."""
    if "flag" in results:
        connection.execute(outbox.delete().where(outbox.c.key == results["flag"]["key"]))
    now = time.time()
    rows = [
        {
            "key": content["key"],
            "kind": kind,
            "content": content,
            "attempts": 0,
            "due_at": 0 if kind == "flag" else now,
        }
        for kind, content in results.items()
    ]
    connection.execute(_INSERT, rows)


def due(connection: Connection, most: int) -> Sequence[AnyRow]:
    query = select(outbox).where(outbox.c.due_at <= time.time()).order_by(outbox.c.due_at)
    return connection.execute(query.limit(most)).all()


def remove(connection: Connection, row_id: int) -> None:
    connection.execute(outbox.delete().where(outbox.c.id == row_id))


def postpone(connection: Connection, row: AnyRow, problem: str, *, refused: bool) -> None:
    due_at = None if refused else time.time() + min(2**row.attempts, LONGEST_WAIT_SECONDS)
    update = outbox.update().where(outbox.c.id == row.id)
    connection.execute(update.values(attempts=row.attempts + 1, due_at=due_at, problem=problem))


def retry_all(connection: Connection) -> None:
    connection.execute(outbox.update().where(outbox.c.attempts > 0).values(due_at=time.time()))


def problems(connection: Connection) -> dict[str, int]:
    counted = select(outbox.c.problem, func.count()).group_by(outbox.c.problem)
    return {why or "not yet tried": count for why, count in connection.execute(counted)}
