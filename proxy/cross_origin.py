"""Keeps web pages away from a proxy that has no keys, where being able to reach it is all the proof there is."""

import ipaddress
from collections.abc import Collection, Mapping
from functools import lru_cache

from passgate.proxy.errors import ApiError

# Nobody can register these, so no stranger's DNS answers for them.
_PRIVATE_ENDINGS = (".localhost", ".internal", ".local")


def refusal(
    headers: Mapping[bytes, bytes], *, is_page: bool, trusted: Collection[str], is_exposed: bool
) -> ApiError | None:
    """`is_page` says that a page is being fetched, and `is_exposed` that other machines are meant to call."""
    origin, host = headers.get(b"origin"), headers.get(b"host", b"")
    if origin is not None and not origin.lower().startswith((b"http:", b"https:", b"null")):
        return None  # an editor's or an extension's own scheme, which no page can have
    if origin and _name_in(origin.partition(b"://")[2]) in trusted:
        return None
    agent = headers.get(b"user-agent", b"")
    is_browser = agent.startswith(b"Mozilla/") and b"Electron/" not in agent
    if _is_from_elsewhere(headers, is_page, is_browser):
        message = "A web page may not call this proxy. To let one, give its host's name to `serve --allow-host`."
        return ApiError(403, message, "cross_site")
    # A page whose own name now leads here is of the same origin. Only its Host gives it away.
    name = _name_in(host)
    if _is_private(name) or name in trusted or (is_exposed and not (origin or is_browser or is_page)):
        return None
    message = "This proxy has no keys, and does not know that Host. Use its address, or `serve --allow-host NAME`."
    return ApiError(403, message, "unknown_host")


def _is_from_elsewhere(headers: Mapping[bytes, bytes], is_page: bool, is_browser: bool) -> bool:
    if (origin := headers.get(b"origin")) is not None:
        return origin.partition(b"://")[2].lower() != headers.get(b"host", b"?").lower()
    if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
        follows_a_link = is_page and headers.get(b"sec-fetch-dest") == b"document"
        return not follows_a_link and b"Electron/" not in headers.get(b"user-agent", b"")
    return is_browser and headers.get(b"content-type", b"").startswith(b"text/plain")  # an old browser's form


def _name_in(authority: bytes) -> str:
    text = authority.decode("latin-1").lower()
    return text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0].removesuffix(".")


@lru_cache(64)
def _is_private(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "." not in name or name.endswith(_PRIVATE_ENDINGS)
    return True
