"""The ids under which a Responses upstream has stored replies that the client knows by ours."""

from cachetools import LRUCache

from passgate.proxy.errors import ApiError

MAX_IDS = 100_000


class ResponseIds:
    """A buffered stream must name its response before anyone knows which attempt will be served."""

    def __init__(self) -> None:
        self._stored: LRUCache[str, tuple[str, str]] = LRUCache(MAX_IDS)

    def note(self, client_id: str, stored: str, owner: str = "") -> None:
        self._stored[client_id] = stored, owner

    def claim(self, stored: str, owner: str) -> None:
        """Keys share the upstream's account, so the upstream cannot tell whose a response is."""
        if stored and owner:
            self.note(stored, stored, owner)

    def resolve(self, client_id: str, owner: str = "") -> str:
        """Raises ApiError if it is another key's."""
        stored, holder = self._stored.get(client_id, (client_id, owner))
        if holder not in ("", owner):
            message = f"Previous response with id '{client_id}' not found."
            raise ApiError(404, message, "previous_response_not_found", "previous_response_id")
        return stored
