"""The proxy's account of the parcels that one box holds: see `box/shelf.py`."""

from collections.abc import Mapping
from dataclasses import dataclass

from passgate.sandbox.box import wire

SPARE_BYTES = 64 * 2**20
"""How much a box may hold beyond what its job needs. Past that, it starts afresh."""


@dataclass(frozen=True)
class Stock:
    names: frozenset[str] = frozenset()
    size: int = 0

    def delivery(self, parcels: Mapping[str, bytes]) -> tuple[list[bytes], "Stock"]:
        """What to send so that the box has these parcels, and its stock once it has taken them."""
        needed = sum(wire.LABEL.size + len(name) + len(data) for name, data in parcels.items() if name in self.names)
        kept = self if self.size - needed <= SPARE_BYTES else Stock()
        pieces = []
        for name, data in parcels.items():
            if name not in kept.names:
                pieces += [wire.LABEL.pack(len(name.encode()), len(data)) + name.encode(), data]
        after = Stock(kept.names.union(parcels), kept.size + sum(map(len, pieces)))
        return [wire.KEPT.pack(kept.size), *pieces], after
