"""Sharing a sweep among Celery workers.

A message holds only patient ids. What each bed is owed stays in the database, so a message that
is lost or delivered twice does no harm.
"""

from collections.abc import Sequence
from functools import cache

from sepsis_cds.cds_service.bed_check import check_bed
from sepsis_cds.cds_service.logs import log
from sepsis_cds.cds_service.service import Service
from sepsis_cds.models.errors import InputError

try:
    from celery import Celery
    from kombu.exceptions import OperationalError
except ImportError as error:
    raise InputError("broker_url needs the extra 'sepsis-cds[cluster]'.") from error

TASK = "sepsis_cds.check_beds"
BEDS_PER_TASK = 10
EXPIRY_SECONDS = 3600


@cache
def _celery(broker_url: str) -> Celery:
    app = Celery("sepsis_cds", broker=broker_url, set_as_current=False)
    app.conf.update(
        task_default_queue="sepsis-cds",
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_hijack_root_logger=False,
        worker_enable_remote_control=False,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_connect_timeout": 5},
    )
    return app


def send(broker_url: str, patient_ids: Sequence[str]) -> bool:
    """False if the broker cannot be reached."""
    try:
        for start in range(0, len(patient_ids), BEDS_PER_TASK):
            batch = patient_ids[start : start + BEDS_PER_TASK]
            _celery(broker_url).send_task(TASK, [batch], argsrepr="...", expires=EXPIRY_SECONDS)
    except OperationalError:
        log.exception("broker unavailable")
        return False
    return True


def run_worker(service: Service, broker_url: str) -> None:
    app = _celery(broker_url)

    @app.task(name=TASK)
    def check_beds(patient_ids: list[str]) -> None:
        for patient_id in patient_ids:
            try:
                check_bed(service, patient_id)
            except Exception:  # Celery would log the arguments
                log.exception("bed check not recorded")

    connections = f"--concurrency={service.settings.fhir_connections}"
    app.worker_main(["--quiet", "worker", "--pool=threads", connections, "--without-mingle"])
