"""Keys, key sets and signed tokens, as a CDS client or an identity provider makes them."""

import json
import time
import uuid

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

ISSUER = "https://ehr.example.org"


class Signer:
    """A new key pair. `Signer().header(audience)` is the value of an Authorization header."""

    def __init__(self, algorithm="ES384", issuer=ISSUER, rsa_bits=2048):
        self.algorithm, self.issuer, self.key_id = algorithm, issuer, uuid.uuid4().hex
        if algorithm == "ES384":
            self.key = ec.generate_private_key(ec.SECP384R1())
        else:
            self.key = rsa.generate_private_key(65537, rsa_bits)

    @property
    def pem(self):
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    @property
    def jwk(self):
        algorithm = jwt.get_algorithm_by_name(self.algorithm)
        return algorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": self.key_id}

    def token(self, audience, headers=None, **claims):
        """A valid token, but for the claims given. None leaves a claim out."""
        now = int(time.time())
        usual = {"iss": self.issuer, "aud": audience, "iat": now, "exp": now + 300}
        claims = usual | {"jti": str(uuid.uuid4())} | claims
        payload = json.dumps({name: value for name, value in claims.items() if value is not None})
        headers = {"kid": self.key_id} | (headers or {})
        return jwt.PyJWS().encode(payload.encode(), self.key, self.algorithm, headers)

    def header(self, audience, headers=None, **claims):
        return f"Bearer {self.token(audience, headers, **claims)}"


def key_set(*signers):
    return {"keys": [signer.jwk for signer in signers]}


def write_key_set(path, *signers):
    path.write_text(json.dumps(key_set(*signers)))
    return path
