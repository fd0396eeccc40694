"""Finds and validates API keys. A key goes only to its own service."""

import os
import re
from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import urlsplit

from sics.errors import InputError
from sics.runtime.processes import is_loopback

_GENERAL = "SICS_API_KEY"
_OPENAI_HOST = "api.openai.com"
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")


def clean_key(key: str | None) -> str | None:
    """Strip and validate the key. An HTTP library would print an invalid key in its error."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("the API key contains a line break or a non-ASCII character. Retype it.")
    return key or None


def host_of(url: str) -> str:
    """The host, with its port unless that is the scheme's default."""
    parts = urlsplit(url.strip())
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.netloc.rpartition("@")[2].lower().removesuffix(default_port)


def _is_openai(url: str) -> bool:
    base = os.getenv("OPENAI_BASE_URL", "")
    scheme, host = urlsplit(url.strip()).scheme, host_of(url)
    is_own = scheme == "https" and f".{host}".endswith(f".{_OPENAI_HOST}")
    return is_own or (scheme, host) == (urlsplit(base.strip()).scheme, host_of(base))


def _host_variable(url: str) -> str:
    return f"{_GENERAL}_{re.sub('[^A-Z0-9]', '_', host_of(url).upper())}"


def _key_variable(url: str) -> str:
    """The environment variable that has this endpoint's key. An empty host variable means none."""
    if _host_variable(url) in os.environ:
        return _host_variable(url)
    has_openai_key = _is_openai(url) and os.getenv("OPENAI_API_KEY", "").strip()
    return "OPENAI_API_KEY" if has_openai_key else _GENERAL


def check_one_service(urls: Iterable[str], api_key: str | None = None) -> None:
    """Refuse to send a key that names no host to several. This machine counts as one host."""
    shared = [url for url in urls if api_key or _key_variable(url) == _GENERAL]
    hosts = {urlsplit(url.strip()).hostname or "" for url in shared}
    services = {"localhost" if is_loopback(host) else host for host in hosts}
    if len(services) > 1 and (api_key or os.getenv(_GENERAL, "").strip()):
        raise InputError(
            f"{'api_key' if api_key else _GENERAL} would be sent to {' and '.join(sorted(hosts))}. "
            f"Give each host its own key instead: {', '.join(map(_host_variable, shared))}."
        )


class Credentials:
    """An endpoint's key. A pickle contains none: the process that loads it reads its own."""

    def __init__(self, url: str, api_key: str | None, lost_key: bool = False) -> None:
        self._url, self._lost_key = url, lost_key
        self._is_openai, self._variable = _is_openai(url), _key_variable(url)
        from_environment = os.getenv(self._variable, "").strip()
        self.key = clean_key(api_key or from_environment)
        self._is_argument = bool(api_key) and self.key != from_environment

    def __reduce__(self) -> tuple[type[Self], tuple[str, None, bool]]:
        return type(self), (self._url, None, self._is_argument or self._lost_key)

    def filter_headers(self, request: Any) -> None:
        """Remove what the `openai` package took from the environment and this host may not see."""
        # The HTTP library removes this header after a redirect to another host.
        is_own_host = "Authorization" in request.headers
        if is_own_host and self._is_openai:
            return
        custom = os.getenv("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = ["Authorization", *_ACCOUNT_HEADERS, *(line.partition(":")[0] for line in custom)]
        for name in names:
            request.headers.pop(name.strip(), None)
        if is_own_host and self.key:
            request.headers["Authorization"] = f"Bearer {self.key}"

    @property
    def advice(self) -> str:
        """What to do if the key is refused."""
        variable = "OPENAI_API_KEY" if self._is_openai and not self.key else self._variable
        advice = f"Set {variable} to its key."
        if not self._is_openai and not self.key and os.getenv("OPENAI_API_KEY"):
            advice += " OPENAI_API_KEY goes only to OpenAI, and to OPENAI_BASE_URL."
        return f"A pickled judge does not keep its api_key. {advice}" if self._lost_key else advice
