"""Who may make a request. It stands before the router, so a route that nobody has thought of is closed too."""

import asyncio
import base64
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from passgate.metering.keys.account import KeyAccount
from passgate.metering.keys.key_limits import Key, Role, format_time
from passgate.metering.keys.key_store import SECRET
from passgate.metering.keys.keyed_marker import KeyedMarker
from passgate.metering.keys.service import KeyService
from passgate.proxy import cross_origin, peer_user, sign_in
from passgate.proxy.app_state import AppState
from passgate.proxy.errors import ApiError, dialect_of
from passgate.proxy.other_workers import OtherWorkers, is_handed_over

OPENAPI_PATH = "/passgate/openapi.json"
_OPEN_PATHS = ("/health", "/ready")
_CARRIERS = (b"x-passgate-key", b"authorization", b"x-api-key", b"api-key")
_ACCOUNT = "passgate.account"
_WRITERS = (Role.CLIENT, Role.REPORTER)
_SOON = {"retry-after": "2"}
_NO_KEY = "This passgate needs a key. Send it as the API key."
_ENDINGS = {
    "revoked": "This key is revoked.",
    "expired": "This key expired at {}. Ask for it to be extended, or for a new one.",
    "rotated": "This key was rotated, and this is its old secret. Use the new one.",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    asks_for_keys: bool = True
    """False for a proxy that serves only the command that started it."""
    is_exposed: bool = False
    """Other users and machines may call it while it has no keys."""
    needs_keys: bool = False
    """It listens beyond loopback or has had keys, and so is closed even if the database turns out to have none."""
    marker: KeyedMarker | None = None
    hosts: frozenset[str] = frozenset()


def account_of(scope: Scope) -> KeyAccount | None:
    """None where the proxy has no keys."""
    account: KeyAccount | None = scope[_ACCOUNT]
    return account


async def check_rate_limit(scope: Scope) -> None:
    """Raises Refused."""
    if account := account_of(scope):
        await account.check_rate_limit()


def keyless(scope: Scope) -> Scope:
    """For a request that needs no key, since it came by no socket."""
    return {**scope, _ACCOUNT: None}


def require_forwardable(scope: Scope, *, is_free: bool) -> str:
    """Returns the key's name, if there is one."""
    if (account := account_of(scope)) is None:
        return ""
    if not account.terms.opens(Role.CLIENT):
        raise _wrong_role(account.terms.role, Role.CLIENT)
    if not (is_free or account.may_be_forwarded):
        message = (
            "This key or its team has limits, and passgate cannot hold a request to them that it would forward unread."
        )
        raise ApiError(403, message, "not_countable")
    return account.name


class AuthMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        state: AppState,
        keys: KeyService,
        access: Access,
        sign_ins: sign_in.SignIns,
        others: OtherWorkers | None = None,
    ) -> None:
        self._others = others
        self._app = app
        self._state = state
        self._keys = keys
        self._access = access
        self._sign_ins = sign_ins
        self._unset_marker = access.marker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not (scope["method"] == "GET" and scope["path"] in _OPEN_PATHS):
            if self._others:
                self._others.offer(scope)
            try:
                scope[_ACCOUNT] = await self._admit(scope)
            except ApiError as error:
                response = sign_in.to_form(Request(scope), error) or error.response(dialect_of(scope))
                await response(scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _admit(self, scope: Scope) -> KeyAccount | None:
        access, cache, headers = self._access, self._keys.cache, dict(scope["headers"])
        role = _role_for(scope)
        if access.asks_for_keys:
            # A browser sends Basic credentials by itself, on any page's behalf, so they are good only for reading.
            secret = _secret(headers, takes_basic=role not in _WRITERS)
            key = await cache.find(secret) if secret else None
            if cache.has_keys is None or (secret and not key and cache.has_keys and cache.is_stale):
                raise ApiError(503, "The database that keeps the keys is unavailable.", "ledger_busy", headers=_SOON)
            if secret and key:  # even one that has ended: its successor takes over its sessions
                key = await self._keys.session_secrets.note(key, secret)
            if cache.has_keys and (marker := self._unset_marker):
                self._unset_marker = None
                await asyncio.to_thread(marker.set)
            if cache.has_keys or access.needs_keys:
                if scope["path"] in sign_in.OPEN_PATHS:
                    scope[sign_in.SIGNED_IN] = None
                    return None
                if role == Role.ANALYST and scope["path"] != "/metrics":
                    key = await self._sign_ins.key_of(Request(scope), otherwise=key)
                key = _checked(key, role, is_given=any(name in headers for name in _CARRIERS))
                _remove_secrets(scope)
                return KeyAccount(key=key, config=self._state.config, service=self._keys)
        if not (access.is_exposed or is_handed_over(scope) or peer_user.is_owner(scope["client"], scope["server"])):
            message = "This proxy serves only the user who started it. Ask them for a key, or for --allow-keyless."
            raise ApiError(403, message, "other_user")
        is_page = role == Role.ANALYST and scope["path"] != "/metrics"
        if error := cross_origin.refusal(headers, is_page=is_page, trusted=access.hosts, is_exposed=access.is_exposed):
            raise error
        return None


def _role_for(scope: Scope) -> Role | None:
    """None if any key will do."""
    path = scope["path"]
    if scope["method"] not in ("GET", "HEAD"):
        return Role.REPORTER if (scope["method"], path) == ("POST", "/v1/outcomes") else Role.CLIENT
    if path in ("/metrics", "/ui") or path.startswith("/ui/"):
        return Role.ANALYST
    return None if path == OPENAPI_PATH else Role.CLIENT


def _checked(key: Key | None, role: Role | None, *, is_given: bool) -> Key:
    ending = key.ending() if key else None
    if key is None or ending:
        challenge = {"www-authenticate": f'{"Bearer" if role in _WRITERS else "Basic"} realm="passgate"'}
        message = "This is not a key of this passgate." if is_given else _NO_KEY
        if ending:
            message = _ENDINGS[ending[0]].format(format_time(ending[1]))
        raise ApiError(401, message, "invalid_api_key", headers=challenge)
    if role and not key.terms.opens(role):
        raise _wrong_role(key.terms.role, role)
    return key


def _wrong_role(actual: Role, needed: Role) -> ApiError:
    return ApiError(403, f"This needs a key with the role {needed} or admin, not {actual}.", "wrong_role")


def _secret(headers: Mapping[bytes, bytes], *, takes_basic: bool) -> bytes | None:
    for name in _CARRIERS:
        if (value := headers.get(name)) and (found := SECRET.search(_unwrapped(value) if takes_basic else value)):
            return found[0]
    return None


def _unwrapped(value: bytes) -> bytes:
    try:
        return base64.b64decode(value[6:]) if value[:6].lower() == b"basic " else value
    except ValueError:
        return value


def _remove_secrets(scope: Scope) -> None:
    """From here on the request holds no key, so none can go upstream or into a log."""
    if SECRET.search(scope["path"].encode(errors="replace") + unquote_to_bytes(scope["query_string"])):
        raise ApiError(400, "A key belongs in a header, and never in the URL.", "key_in_url")
    scope["headers"] = [
        (name, value)
        for name, value in scope["headers"]
        if name != b"x-passgate-key" and not SECRET.search(_unwrapped(value))
    ]
