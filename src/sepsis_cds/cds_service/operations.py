"""Endpoints for the people and probes that run the service."""

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import select

from sepsis_cds.cds_service import metrics
from sepsis_cds.cds_service.service import Service
from sepsis_cds.cds_service.store.tables import audit_head


def operations_blueprint(service: Service) -> Blueprint:
    operations = Blueprint("operations", __name__)

    @operations.get("/health")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @operations.get("/ready")
    def ready() -> dict[str, str | None]:
        """Ready while it can audit. A prefetched call needs no FHIR server."""
        with service.database.read() as connection:
            connection.execute(select(audit_head.c.seq))
        return {"status": "ready", **service.versions}

    @operations.get("/metrics")
    def prometheus() -> Response:
        return Response(metrics.exposition(service.database), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    return operations
