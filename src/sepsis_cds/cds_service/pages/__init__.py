"""The pages that people see: the ward board, a patient, the model and its monitoring."""

from sepsis_cds.cds_service.pages.blueprint import pages_blueprint

__all__ = ["pages_blueprint"]
