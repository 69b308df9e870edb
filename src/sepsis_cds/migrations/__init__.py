"""Alembic migrations. The service applies them when it opens the database."""
