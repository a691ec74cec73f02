"""The ids under which a Responses upstream has stored replies that the client knows by ours."""

MOST = 100_000


class Aliases:
    """A held stream must name its response before anyone knows which attempt will be served."""

    def __init__(self) -> None:
        self._stored: dict[str, str] = {}

    def note(self, told: str, stored: str) -> None:
        self._stored[told] = stored
        if len(self._stored) > MOST:
            del self._stored[next(iter(self._stored))]

    def resolve(self, told: str) -> str:
        return self._stored.get(told, told)
