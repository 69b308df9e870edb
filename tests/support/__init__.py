"""Real servers that the tests and the benchmarks share."""

from tests.support.processes import free_port
from tests.support.servers import Hapi, Postgres, Redis, running, serve_wsgi

__all__ = ["Hapi", "Postgres", "Redis", "free_port", "running", "serve_wsgi"]
