"""Whether the inputs, the alerts and their reception are as they were, by unit and week."""

from sepsis_cds.cds_service.monitoring.report import Monitor

__all__ = ["Monitor"]
