"""A ladder over two live llama-server processes, each started with --metrics and otherwise unused.

usage: python -m benchmarks.live FOLDER SMALL_URL LARGE_URL [TASKS]     (URLs without /v1)
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import httpx

from benchmarks.humaneval import ask_all, hidden_checks, is_correct, read_tasks
from tests.support.proxy import Proxy

WORDING = "Complete this function. Reply with the code only, without the docstring.\n\n```python\n{}```"


def server_tokens(url):
    """The prompt tokens that the server computed, which leaves out cached ones, and those that it generated."""
    text = httpx.get(f"{url}/metrics").text
    names = ("prompt_tokens_total", "tokens_predicted_total")
    return [int(float(re.search(rf"^llamacpp:{name} (\S+)", text, re.MULTILINE)[1])) for name in names]


def main(folder, small, large, count=24):
    tasks, urls = read_tasks(Path(folder))[: int(count)], {"small": small, "large": large}
    config = {
        "models": {name: {"base_url": f"{url}/v1", "timeout": 1800} for name, url in urls.items()},
        "routes": {"coder": {"policy": "ladder", "steps": [{"model": "small", "attempts": 2}, {"model": "large"}]}},
    }
    before = {name: server_tokens(url) for name, url in urls.items()}
    with tempfile.TemporaryDirectory() as scratch, Proxy(Path(scratch), config) as proxy:
        fields = {"stream": True, "temperature": 0, "seed": 1, "max_tokens": 300}
        texts, told = zip(*ask_all(proxy, "coder", tasks, at_once=4, wording=WORDING, **fields), strict=True)
        attempts = [attempt for each in told for attempt in proxy.story(each["id"])[1]]
    passes = Counter(attempt["action"] for attempt in attempts if attempt["verdict"] == "passed")
    print(f"{len(tasks)} tasks: {dict(Counter(each['verdict'] for each in told))}")
    for action, tried in Counter(attempt["action"] for attempt in attempts).items():
        print(f"  {action}: {passes[action]} of {tried} passed")
    print(f"correct on hidden tests: {sum(map(is_correct, hidden_checks(tasks, texts)))}")
    for name, url in urls.items():
        own = [attempt for attempt in attempts if attempt["model"] == name]
        ledger = [sum(a["prompt_tokens"] - a["cached_tokens"] for a in own), sum(a["completion_tokens"] for a in own)]
        server = [now - then for now, then in zip(server_tokens(url), before[name], strict=True)]
        print(f"{name}: uncached prompt and generated tokens: ledger {ledger}, server {server}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else sys.exit(__doc__)
