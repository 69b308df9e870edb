"""Sharing a sweep among Celery workers.

A message holds only patient ids. What each bed is owed stays in the database, so a message that
is lost or delivered twice does no harm.
"""

import ssl
from collections.abc import Sequence
from functools import cache

from sepsis_cds.cds_service.bed_check import check_bed
from sepsis_cds.cds_service.logs import log
from sepsis_cds.cds_service.service import Service
from sepsis_cds.models.errors import InputError

try:
    from celery import Celery, signals
    from kombu.exceptions import OperationalError
except ImportError as error:
    raise InputError("broker_url needs the extra 'sepsis-cds[cluster]'.") from error

TASK = "sepsis_cds.check_beds"
QUEUE = "sepsis-cds"
BEDS_PER_TASK = 10
EXPIRY_SECONDS = 3600
TIMEOUT_SECONDS = 5


@cache
def _celery(broker_url: str) -> Celery:
    app = Celery("sepsis_cds", broker=broker_url, set_as_current=False)
    app.conf.update(
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry_policy={"max_retries": 1},  # for a connection that has gone stale
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_keepalive": True,
        },
    )
    if broker_url.startswith("rediss:"):  # by default Celery would accept any certificate
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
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

    @app.task(name=TASK, shared=False)
    def check_beds(patient_ids: list[str]) -> None:
        try:
            for patient_id in patient_ids:
                check_bed(service, patient_id)
        except Exception:  # the beds are still owed, so the sweep sends them again
            log.exception("bed check not recorded")

    # With a receiver for this signal, Celery leaves the logging to us.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_ready.connect(lambda **_: log.info("working", **service.versions), weak=False)
    signals.worker_shutting_down.connect(lambda **_: service.stopping.set(), weak=False)
    pool = ["--pool=threads", f"--concurrency={service.settings.fhir_connections}"]
    alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", *pool, *alone])
