"""Answers a server's Basic or Digest challenge (RFC 7617 and RFC 7616)."""

import base64
import hashlib
import secrets
from urllib.request import parse_http_list

_HASHES = {"MD5": "md5", "SHA-256": "sha256"}


class Login:
    def __init__(self, user: str, password: str) -> None:
        self._user, self._password = user, password
        self._digest: dict[str, str] | None = None
        self._basic, self._count = False, 0

    def accept(self, challenges: list[str]) -> bool:
        """Takes an answer's WWW-Authenticate headers. Returns whether one of them can be answered."""
        for challenge in challenges if self._user or self._password else ():
            scheme, _, rest = challenge.strip().partition(" ")
            pairs = (each.partition("=") for each in parse_http_list(rest))
            fields = {name.strip().lower(): value.strip().strip('"') for name, _, value in pairs}
            if scheme.lower() == "digest" and _algorithm(fields) in _HASHES:
                self._digest, self._count = fields, 0
                return True
            self._basic |= scheme.lower() == "basic"
        return self._basic

    def headers(self, method: str, url: str) -> dict[str, str]:
        if self._digest is not None:
            return {"Authorization": f"Digest {self._digest_answer(self._digest, method, url)}"}
        if self._basic:
            pair = base64.b64encode(f"{self._user}:{self._password}".encode()).decode()
            return {"Authorization": f"Basic {pair}"}
        return {}

    def _digest_answer(self, challenge: dict[str, str], method: str, url: str) -> str:
        def hashed(*parts: str) -> str:
            return hashlib.new(_HASHES[_algorithm(challenge)], ":".join(parts).encode()).hexdigest()

        realm, nonce = challenge.get("realm", ""), challenge.get("nonce", "")
        secret, salt, more = hashed(self._user, realm, self._password), [nonce], ""
        if "qop" in challenge:
            self._count += 1
            count, own_nonce = f"{self._count:08x}", secrets.token_hex(8)
            salt += [count, own_nonce, "auth"]
            more = f', qop="auth", nc={count}, cnonce="{own_nonce}"'
        more += "".join(
            f', {name}="{challenge[name]}"' for name in ("algorithm", "opaque") if name in challenge
        )
        response = hashed(secret, *salt, hashed(method, url))
        fields = {"username": self._user, "realm": realm, "nonce": nonce, "uri": url, "response": response}
        return ", ".join(f'{name}="{value}"' for name, value in fields.items()) + more


def _algorithm(challenge: dict[str, str]) -> str:
    return challenge.get("algorithm", "MD5").upper()
