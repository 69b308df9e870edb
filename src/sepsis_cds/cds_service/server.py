"""The service behind Gunicorn."""

import shutil
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from sepsis_cds.cds_service.app import create_app
from sepsis_cds.cds_service.scheduler import start_scheduler
from sepsis_cds.cds_service.service import Service

THREADS = 8  # calls without prefetch mostly wait for the FHIR server


class Server(BaseApplication):  # type: ignore[misc]
    """Loads the models once, so that the workers share their memory."""

    def __init__(self, service: Service, metrics_folder: str) -> None:
        self._service, self._app = service, create_app(service)
        self._metrics_folder = metrics_folder
        service.database.engine.dispose()  # a connection must not cross a fork
        super().__init__()

    def load_config(self) -> None:
        settings = self._service.settings
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        options: dict[str, Any] = {
            "bind": f"{host}:{settings.port}",
            "workers": settings.web_workers,
            "worker_class": "gthread",
            "threads": THREADS,
            "graceful_timeout": 10,
            "loglevel": "warning",
            "post_worker_init": lambda _worker: start_scheduler(self._service),
            "on_exit": lambda _master: shutil.rmtree(self._metrics_folder),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._app
