"""The sandbox over HTTP."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from flask import Flask, Response, request
from werkzeug.exceptions import BadRequest, HTTPException, UnsupportedMediaType
from werkzeug.serving import WSGIRequestHandler, make_server

from sepsis_cds.fhir_adapters.sandbox.bundles import process_bundle
from sepsis_cds.fhir_adapters.sandbox.interactions import Call, Interactions, Reply, outcome
from sepsis_cds.models.errors import InputError

MAX_BODY_BYTES = 64 * 2**20
_METHODS = ["GET", "POST", "PUT", "DELETE"]


def create_sandbox() -> Flask:
    """An empty FHIR server whose base is /fhir."""
    app = Flask(__name__)
    # Without the host check, a web page could read the records by pointing its own name here.
    app.config.update(MAX_CONTENT_LENGTH=MAX_BODY_BYTES, TRUSTED_HOSTS=["127.0.0.1", "localhost"])
    server = Interactions()

    @app.route("/fhir", methods=_METHODS)
    @app.route("/fhir/", methods=_METHODS)
    @app.route("/fhir/<path:path>", methods=_METHODS)
    def fhir(path: str = "") -> Response:
        base = f"{request.url_root}fhir"
        url = f"{path}?{request.query_string.decode(errors='replace')}"
        call = Call(request.method, url, _body(), request.headers.get("If-None-Exist"))
        with server.store.transaction():
            if call.method == "POST" and not path:
                return _response(Reply(200, process_bundle(server, call.resource, base)), base)
            return _response(server.answer(call, base), base)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return _response(Reply(error.code or 400, outcome(error.description)))

    return app


@contextmanager
def serve_sandbox(port: int = 0) -> Iterator[str]:
    """Serve a new sandbox on loopback and yield its base URL. Port 0 takes any free port."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {error.strerror}. Choose another.") from error
    with listener:
        server = make_server(
            "127.0.0.1",
            port,
            create_sandbox(),
            threaded=True,
            request_handler=_QuietHandler,
            fd=listener.fileno(),
        )
    thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}/fhir"
    finally:
        server.shutdown()
        thread.join()


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Log nothing: a URL names a patient."""


def _body() -> Any:
    if request.method not in ("POST", "PUT"):
        return None
    if not request.is_json:
        raise UnsupportedMediaType("Send the body as application/fhir+json.")
    try:
        body = orjson.loads(request.get_data())
        orjson.dumps([[[[body]]]])  # Refuse nesting too deep to be served inside a Bundle.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise BadRequest(f"The body is not usable JSON: {error}.") from error
    return body


def _response(reply: Reply, base: str = "") -> Response:
    body = orjson.dumps(reply.resource) if reply.resource else b""
    response = Response(body, reply.status, mimetype="application/fhir+json")
    if version := reply.version:
        response.headers["ETag"] = version.etag
        response.last_modified = version.updated
        if request.method != "GET":
            response.headers["Location"] = f"{base}/{version.path}/_history/{version.number}"
    return response
