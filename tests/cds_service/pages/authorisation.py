"""A small SMART and OpenID Connect server, in front of a FHIR server whose patients it guards."""

import base64
import hashlib
import secrets
from urllib.parse import unquote_plus, urlencode

import requests
from flask import Flask, abort, redirect, request

from tests.support.tokens import Signer, key_set

CLIENT_ID = "sepsis-pages"
NURSE = "Practitioner/test-nurse"
_SIGNER = Signer("RS256")


class AuthorisationServer:
    """Logs everyone in at once. Tests steer it through its attributes."""

    def __init__(self, fhir_url):
        self.url = None  # set once it is served
        self.claims = {"sub": "user-1", "fhirUser": NURSE, "name": "Test Nurse"}
        self.metadata, self.token_fields = {}, {}
        self.signer, self.client_secret = _SIGNER, None
        self.readable = set()  # Patient ids
        self.refuses_searches = False
        self.fhir_status = self.token_status = None
        self.asked, self.access_tokens = [], set()
        self._fhir_url, self._codes = fhir_url, {}

        self.app = app = Flask(__name__)
        app.get("/.well-known/openid-configuration", endpoint="oidc")(self._discovery)
        app.get("/fhir/.well-known/smart-configuration", endpoint="smart")(self._discovery)
        app.get("/keys", endpoint="keys")(lambda: key_set(_SIGNER))
        app.get("/authorize")(self._authorize)
        app.post("/token")(self._token)
        app.get("/fhir/<path:path>")(self._fhir)

    def _discovery(self):
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "jwks_uri": f"{self.url}/keys",
        } | self.metadata

    def _authorize(self):
        asked, code = request.args.to_dict(), secrets.token_urlsafe()
        self.asked.append(asked)
        if (asked["client_id"], asked["code_challenge_method"]) != (CLIENT_ID, "S256"):
            abort(400)
        self._codes[code] = asked
        answer = urlencode({"code": code, "state": asked["state"]})
        return redirect(f"{asked['redirect_uri']}?{answer}")

    def _token(self):
        if self.token_status:
            abort(self.token_status)
        asked = self._codes.pop(request.form["code"], None)
        digest = hashlib.sha256(request.form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
        given = (challenge, request.form["redirect_uri"])
        if not asked or given != (asked["code_challenge"], asked["redirect_uri"]):
            return {"error": "invalid_grant"}, 400
        if self.client_secret != (
            request.authorization and unquote_plus(request.authorization.password)
        ):
            return {"error": "invalid_client"}, 401
        self.access_tokens.add(access_token := secrets.token_urlsafe())
        claims = {"iss": self.url, "nonce": asked["nonce"]} | self.claims
        answer = {
            "access_token": access_token,
            "token_type": "Bearer",
            "expires_in": 3600,
            "id_token": self.signer.token(CLIENT_ID, **claims),
            "patient": asked.get("launch"),  # here, a launch is named after its patient
        } | self.token_fields
        return {name: value for name, value in answer.items() if value is not None}

    def _fhir(self, path):
        """Without a token, as the census calls, everything can be read."""
        query = request.args.to_dict(flat=False)
        if request.authorization:
            if self.fhir_status or request.authorization.token not in self.access_tokens:
                abort(self.fhir_status or 401)
            if path == "Patient" and not self.refuses_searches:
                allowed = self.readable.intersection(query["_id"][0].split(","))
                query["_id"] = ",".join(["nobody", *allowed])
            elif path.removeprefix("Patient/") not in self.readable:
                abort(403)
        reply = requests.get(f"{self._fhir_url}/{path}", query, timeout=60)
        body = reply.text.replace(self._fhir_url, f"{self.url}/fhir")
        return body, reply.status_code, {"Content-Type": "application/fhir+json"}
