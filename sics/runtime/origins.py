"""Who may call a server. It has a key, or else it listens on loopback and refuses other sites.

A browser names the calling page in `Origin`. A site that points its own name at the loopback
address is its own origin, but its name is in `Host`.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from sics.chat.api_keys import clean_key
from sics.errors import InputError
from sics.runtime.processes import is_loopback

_DEFAULT_PORTS = {"http": 80, "https": 443}


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}"


def _parse(url: str) -> _Origin | None:
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
        host = (parts.hostname or "").encode("idna").decode()
    except (ValueError, KeyError):
        return None
    return _Origin(parts.scheme, host, port) if host and not {"*", "@"} & {*parts.netloc} else None


def server_key(host: str, given: str | None) -> str | None:
    """The user's key. With none, an address that other machines can reach gets a new one."""
    return clean_key(given) or (None if is_loopback(host) else secrets.token_hex(12))


def clean_origins(words: Sequence[str]) -> list[str]:
    """The values of `--allow-origin`, as a browser writes them. No scheme means both schemes."""
    origins = []
    for word in map(str.strip, words):
        for url in [word] if "://" in word else [f"http://{word}", f"https://{word}"]:
            if not (origin := _parse(url)):
                raise InputError(
                    f"--allow-origin {word!r} is not one site. "
                    "Write it as https://example.com or http://localhost:3000."
                )
            origins.append(str(origin))
    return origins


def foreign_header(headers: Mapping[str, str], allowed: Sequence[str]) -> str | None:
    """The header which shows that a request is for another host, or from another site's page."""
    target = _parse("http://" + headers.get("host", "localhost"))
    names = [origin.host for origin in map(_parse, allowed) if origin]
    if not (target and (is_loopback(target.host) or target.host in names)):
        return "Host"
    if (page := headers.get("origin")) is None or page in allowed:
        return None
    origin = _parse(page)
    is_own_page = origin and is_loopback(origin.host) and origin.port == target.port
    return None if is_own_page else "Origin"
