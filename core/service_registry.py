"""What is costly to start is shared between one config and the next, for as long as either needs it."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Action = Callable[[T], Awaitable[object]]


@dataclass
class _Service(Generic[T]):
    instance: T
    start: Action[T] | None
    close: Action[T] | None
    users: int = 0

    async def __aenter__(self) -> None:
        if self.start and not self.users:
            await self.start(self.instance)
        self.users += 1

    async def __aexit__(self, *_: object) -> None:
        self.users -= 1
        if self.close and not self.users:
            await self.close(self.instance)


class ServiceRegistry:
    def __init__(self, earlier: "ServiceRegistry | None") -> None:
        self._earlier = dict(earlier._own) if earlier else {}
        self._own: dict[Hashable, _Service[Any]] = {}

    def get(
        self, key: Hashable, make: Callable[[], T], *, start: Action[T] | None = None, close: Action[T] | None = None
    ) -> T:
        """The key holds all that the service is made from."""
        service: _Service[T] = self._earlier.get(key) or _Service(make(), start, close)
        self._own[key] = service
        return service.instance

    async def enter(self, stack: AsyncExitStack) -> None:
        self._earlier.clear()
        for service in self._own.values():
            await stack.enter_async_context(service)
