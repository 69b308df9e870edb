"""The parts that the hook, the census and the pages share, built once from the settings."""

import gc
import threading
import time
from collections.abc import Callable

from sepsis_cds.cds_service.connections import code_map, fhir_client, results_client
from sepsis_cds.cds_service.settings import Settings
from sepsis_cds.cds_service.store import model_archive
from sepsis_cds.cds_service.store.database import Database
from sepsis_cds.models.errors import InputError
from sepsis_cds.models.model import Model, load_model, model_folder
from sepsis_cds.models.scoring import Scorer
from sepsis_cds.models.timeline import LOOKBACK_HOURS

# A parsed chart is thousands of objects without a cycle. Python would search them every 700.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Service:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        self.settings = settings
        self.clock = clock  # clinical time, which the demo speeds up
        self.stopping = threading.Event()  # once set, background work takes on nothing new
        self.mapping = code_map(settings)
        self.fhir = fhir_client(settings)
        self.results_fhir = results_client(settings) or self.fhir
        self.database = Database(settings.database_url.get_secret_value())
        self.severity_model = self._served(settings.severity_model)
        if self.severity_model.manifest.policy is not None:
            raise InputError(f"severity_model '{settings.severity_model}' is no severity index.")
        self.scorer = Scorer(self._served(settings.model), self.severity_model)
        self.candidate = (
            Scorer(self._served(settings.candidate_model)) if settings.candidate_model else None
        )
        self.versions = {
            "model": self.scorer.manifest.version,
            "severity_model": self.severity_model.manifest.version,
            "candidate_model": self.candidate.manifest.version if self.candidate else None,
        }

    @property
    def writes_back(self) -> bool:
        return self.settings.write_back and not self.settings.shadow

    def _served(self, name: str) -> Model:
        model = load_model(name)
        lookback = model.manifest.lookback_hours
        if lookback is None or lookback > LOOKBACK_HOURS:
            raise InputError(
                f"'{name}' is for offline scoring only: "
                f"a served model sees no clock and at most {LOOKBACK_HOURS} hours."
            )
        model_archive.keep(self.database, model_folder(name), model.manifest)
        return model
