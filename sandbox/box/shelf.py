"""The parcels that a box keeps from job to job, so that each is sent once.

They lie in a file with no name, which only the supervisor and its judges have open. Neither can be traced,
so a job's code can reach nothing but the copies that its judge makes.
"""

import os
import shutil
from collections.abc import Callable
from typing import BinaryIO

from passgate.sandbox.box import wire


def restock(shelf: int, delivery: BinaryIO) -> Callable[[str], bytes]:
    """Add what came with a job, and return the way to read a parcel by its name."""
    (kept,) = wire.KEPT.unpack(delivery.read(wire.KEPT.size))
    places: dict[str, tuple[int, int]] = {}
    with open(shelf, "r+b", closefd=False) as file:
        file.truncate(kept)
        file.seek(kept)
        shutil.copyfileobj(delivery, file)
        file.seek(0)
        while label := file.read(wire.LABEL.size):
            name_length, length = wire.LABEL.unpack(label)
            name = file.read(name_length).decode()
            places[name] = length, file.seek(length, os.SEEK_CUR) - length
    return lambda name: os.pread(shelf, *places[name])
