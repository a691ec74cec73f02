"""Runs in an image that is being built. Arguments: CHANNEL FOLDER OTHER_PACKAGES PACKAGE VERSION..."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import rattler
from rattler.exceptions import SolverError


async def install(channel: str, folder: str, also: str, package: str, *versions: str) -> None:
    cache = Path(tempfile.mkdtemp())
    client = rattler.Client.authenticated_client()  # it reads ~/.netrc
    gateway = rattler.Gateway(cache, client=client)
    machine = rattler.VirtualPackage.detect()
    for version in versions:
        try:
            specs = [f"{package} {version}", *also.split()]
            records = await rattler.solve([channel], specs, gateway=gateway, virtual_packages=machine)
            break
        except SolverError as error:
            print(error)
    else:
        sys.exit(f"error: the channel has no {package} {' or '.join(versions)} for this machine")
    await rattler.install(records, folder, cache_dir=cache, client=client, show_progress=False)
    shutil.rmtree(cache)
    shutil.rmtree(f"{folder}/conda-meta")  # its records hold the channel's address
    print(*(f"{record.name.normalized} {record.version}" for record in records), sep=", ", flush=True)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
