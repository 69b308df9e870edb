"""Runs the migrations inside the transaction that the service opened."""

from alembic import context

from sepsis_cds.cds_service.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
with context.begin_transaction():
    context.run_migrations()
