"""The latency that passgate adds for one client, beside LiteLLM's proxy and firstpass, before one mock model.

    python -m benchmarks.hop [--rounds 3]

It needs Linux and bubblewrap. The first run installs the peers into .peers/. The ways take turns request by request,
in a random order and with a pause before each, as a person's or an agent's requests have. An agent's task grows from
its prompt, and its 41st to 60th requests are timed. Every reply is checked, and passgate's ledger must hold a row for
each. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.load import peers, servers
from benchmarks.load.client import WrongReply
from benchmarks.load.conversations import ChatAgent, MessagesAgent, PatientAgent, ShortPrompts
from benchmarks.load.servers import Server
from benchmarks.load.upstream import MODEL
from tests.support.repositories import commit

PAUSE_SECONDS = 0.06
UNTIMED, TIMED = 40, 20
ROUTE = "gated"
TIMES_LESS_THAN_LITELLM = {"2 kB": 15, "300 kB": 10}
MOST_FOR_A_BUDGET = 1.5


@dataclass(frozen=True)
class Way:
    name: str
    server: Server
    client: type[ShortPrompts | ChatAgent]
    model: str = MODEL


async def _send(http: aiohttp.ClientSession, server: Server, client: ShortPrompts | ChatAgent) -> float:
    body, headers = aiohttp.JsonPayload(client.request()), {"authorization": f"Bearer {server.key}"}
    began = time.perf_counter()
    async with http.post(server.url + client.path, data=body, headers=headers) as response:
        received = await response.read()
    seconds = time.perf_counter() - began
    if response.status != 200:
        raise WrongReply(f"{server.name} gave {response.status}: {received[:300]!r}")
    client.take(json.loads(received))
    server.served += 1
    return seconds


async def added_ms(ways: Sequence[Way], rounds: int) -> dict[str, float]:
    """The median of each way, less that of the first."""
    times: dict[str, list[float]] = defaultdict(list)
    chance = random.Random(0)
    async with aiohttp.ClientSession() as http:
        for _ in range(rounds):
            clients = {way.name: way.client(way.model) for way in ways}
            for turn in range(UNTIMED + TIMED):
                for way in chance.sample(ways, len(ways)):  # each finds the caches as the one before has left them
                    await asyncio.sleep(PAUSE_SECONDS if turn >= UNTIMED else 0)
                    seconds = await _send(http, way.server, clients[way.name])
                    times[way.name] += [seconds] if turn >= UNTIMED else []
    direct, *others = (1000 * statistics.median(times[way.name]) for way in ways)
    return {way.name: ms - direct for way, ms in zip(ways[1:], others, strict=True)}


def measure(rounds: int) -> dict[str, dict[str, float]]:
    commands = peers.install()
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        commit(
            root, {"shop.py": "TOTAL = 1\n", "test_shop.py": "import shop\n\ndef test_it():\n    assert shop.TOTAL\n"}
        )
        route = {"policy": "repair", "model": MODEL, "workspace": {"root": str(root)}}
        model = stack.enter_context(servers.upstream())
        ours = [
            stack.enter_context(servers.passgate(model, routes={ROUTE: route}, sandbox={"kind": "bubblewrap"})),
            stack.enter_context(servers.passgate(model, "with a key", [])),
            stack.enter_context(servers.passgate(model, "and a budget", ["--usd", "1000000"])),
        ]
        theirs = [stack.enter_context(peer(model, commands)) for peer in (servers.litellm, servers.firstpass)]
        theirs.append(stack.enter_context(servers.bare_relay(model)))
        for server in (running := [model, *ours, *theirs]):
            server.wait_until_listening()
        short, long = ([Way(each.name, each, client) for each in running] for client in (ShortPrompts, ChatAgent))
        long += [Way("on a workspace route", ours[0], ChatAgent, ROUTE), Way("from Messages", ours[0], MessagesAgent)]
        patient = [Way(each.name, each, PatientAgent) for each in (model, theirs[0])]
        patient.append(Way("on a workspace route", ours[0], PatientAgent, ROUTE))
        groups = {"2 kB": short, "300 kB": long, "300 kB, 50 ms to answer": patient}
        table = {name: uvloop.run(added_ms(ways, rounds)) for name, ways in groups.items()}
        for server in ours:
            servers.check_ledger(server)
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 21), metavar="N")
    is_met = True
    for size, added in measure(parser.parse_args().rounds).items():
        print(f"\n{size:<24}{'added, ms':>10}{'times less than LiteLLM':>26}")
        for name, ms in added.items():
            print(f"{name:<24}{ms:>10.2f}{added['LiteLLM'] / ms:>26.1f}")
        if size not in TIMES_LESS_THAN_LITELLM:
            continue
        target, for_a_budget = TIMES_LESS_THAN_LITELLM[size], added["and a budget"] / added["passgate"]
        print(f"The target is {target}. A budget takes {for_a_budget:.2f} times as long, of {MOST_FOR_A_BUDGET}.")
        is_met &= 0 < added["passgate"] * target <= added["LiteLLM"] and for_a_budget <= MOST_FOR_A_BUDGET
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
