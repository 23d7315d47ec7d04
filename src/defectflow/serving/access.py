"""Who may ask: anyone with the token or, where none is set, programs on this machine."""

import ipaddress
import secrets

from fastapi import HTTPException, Request

from defectflow.errors import InputError

TOKEN = "DEFECTFLOW_TOKEN"
_MIN_TOKEN = 16


def check_token(token: str | None, host: str) -> None:
    """Refuse a weak token, and refuse to serve beyond this machine without one."""
    if token and not (len(token) >= _MIN_TOKEN and token.isascii()):
        raise InputError(f"{TOKEN} must have at least {_MIN_TOKEN} characters, all of them ASCII.")
    if not token and not _is_loopback(host):
        raise InputError(f"To serve on {host}, beyond this machine, set {TOKEN} to a secret that clients must send.")


def admit(request: Request, token: str | None) -> None:
    """Raise the HTTP error for a request that may not be answered."""
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), token.encode()):
            raise HTTPException(401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"})
    elif not _is_loopback(request.url.hostname or ""):  # a web page could point its own host name here
        raise HTTPException(403, f"Without {TOKEN}, only requests to localhost are answered.")
    elif request.method == "POST" and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise HTTPException(403, f"Without {TOKEN}, another site's page may not send parts.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
