"""The ids under which a Responses upstream has stored replies that the client knows by ours."""

from passgate.proxy.errors import ApiError

MOST = 100_000


class Aliases:
    """A held stream must name its response before anyone knows which attempt will be served."""

    def __init__(self) -> None:
        self._stored: dict[str, tuple[str, str]] = {}

    def note(self, told: str, stored: str, owner: str = "") -> None:
        self._stored[told] = stored, owner
        if len(self._stored) > MOST:
            del self._stored[next(iter(self._stored))]

    def claim(self, stored: str, owner: str) -> None:
        """Keys share the upstream's account, so the upstream cannot tell whose a response is."""
        if stored and owner:
            self.note(stored, stored, owner)

    def resolve(self, told: str, owner: str = "") -> str:
        """Raises ApiError if it is another key's."""
        stored, holder = self._stored.get(told, (told, owner))
        if holder not in ("", owner):
            message = f"Previous response with id '{told}' not found."
            raise ApiError(404, message, "previous_response_not_found", "previous_response_id")
        return stored
