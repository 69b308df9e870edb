"""Prometheus metrics. No label names a patient."""

import os
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import ColumnElement, Table, func, select
from sqlalchemy.exc import OperationalError

from sepsis_cds.cds_service.store.database import Database
from sepsis_cds.cds_service.store.tables import beds, episodes, outbox, sweep_state

_PROCESS = CollectorRegistry()
REQUESTS = Histogram(
    "sepsis_cds_request_seconds", "Time to answer", ["endpoint", "status"], registry=_PROCESS
)
CARDS = Counter("sepsis_cds_cards", "Cards returned", ["indicator"], registry=_PROCESS)

_COUNTS: dict[str, tuple[str, Table, ColumnElement[bool]]] = {
    "census_patients": ("Patients on the census", beds, beds.c.patient_id.is_not(None)),
    "census_failures": ("Patients whose last check failed", beds, beds.c.problem.is_not(None)),
    "open_alerts": (
        "Open alert episodes on the census",
        episodes,
        episodes.c.cleared_at.is_(None) & episodes.c.patient_id.in_(select(beds.c.patient_id)),
    ),
    "writes_pending": ("Results waiting to be written", outbox, outbox.c.due_at.is_not(None)),
    "writes_refused": ("Results that the server refused", outbox, outbox.c.due_at.is_(None)),
}


class _Stored(Collector):
    """Read from the database, so that every replica reports the same."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = list(self._gauges())
        except OperationalError:  # the scrape matters most now, so it must not fail
            gauges = []
        yield GaugeMetricFamily("sepsis_cds_database_up", "1 if it answers", float(bool(gauges)))
        yield from gauges

    def _gauges(self) -> Iterator[GaugeMetricFamily]:
        with self._database.read() as connection:
            good_at = connection.scalar(select(sweep_state.c.good_at))
            yield GaugeMetricFamily(
                "sepsis_cds_last_good_sweep_age_seconds",
                "Since the last sweep that checked most of the census",
                float("inf") if good_at is None else time.time() - good_at,
            )
            for name, (meaning, table, condition) in _COUNTS.items():
                count = connection.scalar(select(func.count()).select_from(table).where(condition))
                yield GaugeMetricFamily(f"sepsis_cds_{name}", meaning, count)


def exposition(database: Database) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Stored(database))
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(_PROCESS)
    return generate_latest(registry)
