"""Results that wait to be written to FHIR. They are queued in the transaction that makes them."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import Connection, func, select

from sepsis_cds.cds_service.store.tables import AnyRow, outbox

Kind = Literal["risk", "severity", "flag"]
LONGEST_WAIT_SECONDS = 60
LONGEST_PAUSE_SECONDS = 3600  # whatever a server's Retry-After says
_INSERT = outbox.insert()
_IS_NO_FLAG = outbox.c.kind != "flag"


def enqueue(connection: Connection, results: Mapping[Kind, Mapping[str, Any]]) -> None:
    """Queue each kind's content. A Flag replaces its earlier state."""
    if "flag" in results:
        connection.execute(outbox.delete().where(outbox.c.key == results["flag"]["key"]))
    now = time.time()
    rows = [
        {"key": content["key"], "kind": kind, "content": content, "attempts": 0, "due_at": now}
        for kind, content in results.items()
    ]
    connection.execute(_INSERT, rows)


def due(connection: Connection, most: int) -> Sequence[AnyRow]:
    """Flags first, so that no alert waits behind the backlog of an outage."""
    query = select(outbox).where(outbox.c.due_at <= time.time())
    query = query.order_by(outbox.c.due_at)  # in two queries, so that each has an index
    flags = connection.execute(query.where(outbox.c.kind == "flag").limit(most)).all()
    return [*flags, *connection.execute(query.where(_IS_NO_FLAG).limit(most - len(flags)))]


def remove(connection: Connection, row_id: int) -> None:
    connection.execute(outbox.delete().where(outbox.c.id == row_id))


def postpone(connection: Connection, row: AnyRow, problem: str, *, refused: bool) -> None:
    due_at = None if refused else time.time() + min(2**row.attempts, LONGEST_WAIT_SECONDS)
    update = outbox.update().where(outbox.c.id == row.id)
    connection.execute(update.values(attempts=row.attempts + 1, due_at=due_at, problem=problem))


def pause(connection: Connection, seconds: float) -> None:
    """Hold back all that waits, as the server asked."""
    until = time.time() + min(seconds, LONGEST_PAUSE_SECONDS)
    connection.execute(outbox.update().where(outbox.c.due_at < until).values(due_at=until))


def retry_refused(connection: Connection, most: int) -> None:
    """The newest only, so that a server that refuses everything is not asked ever more."""
    refused = select(outbox.c.id).where(outbox.c.due_at.is_(None)).with_for_update(skip_locked=True)
    chosen = refused.order_by(_IS_NO_FLAG, outbox.c.id.desc()).limit(most)
    connection.execute(outbox.update().where(outbox.c.id.in_(chosen)).values(due_at=time.time()))


def retry_all(connection: Connection) -> None:
    connection.execute(outbox.update().values(due_at=time.time()))


def problems(connection: Connection) -> dict[str, int]:
    counted = select(outbox.c.problem, func.count()).group_by(outbox.c.problem)
    return {why or "not yet tried": count for why, count in connection.execute(counted)}
