"""What a request's key may do, as the engine asks it."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from passgate.upstream import faults
from passgate.upstream.faults import Fault
from passgate.upstream.wire import errors

if TYPE_CHECKING:
    from passgate.engine.records import Call, Request


class Refused(Exception):
    """The call may not be made. If no other can be, the client gets this fault."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


class Account(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def secret(self) -> bytes:
        """32 bytes that only the key's holder can bring about. What is kept of its sessions is sealed with them."""

    @property
    def allows_external(self) -> bool: ...

    def allows_root(self, root: Path) -> bool: ...

    async def reserve(self, request: "Request", call: "Call", earlier: "list[Call]") -> None:
        """Set aside the most that the call can cost, which may lower its length limit. A wait counts as its time.

        Raises Refused, or Skipped if it must wait for the end of the request's other calls.
        """

    def settle(self, request: "Request", call: "Call") -> None:
        """Replace what was set aside by what was spent. It is called once for each reserved call, however that ends."""


def require_permitted(request: "Request", call: "Call", *, route_allows_external: bool) -> None:
    if call.model.local or (route_allows_external and (request.account is None or request.account.allows_external)):
        return
    who = "this key" if route_allows_external else "this route"
    message = f'{who} may not use external models, and "{call.attempt.model}" is not marked `local`'
    raise Refused(faults.own(403, errors.body("chat", 403, message, "external_model_forbidden", "model")))
