"""One real proxy and Docker sandbox, in front of a scripted model."""

import pytest

from tests.support.proxy import Proxy
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream


@pytest.fixture(scope="package")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="package")
def proxy(upstream, closed_url, tmp_path_factory):
    require_engine()
    with Proxy(tmp_path_factory.mktemp("gate"), _config(upstream.url, closed_url)) as running:
        yield running


def _config(url, closed_url):
    def ladder(*steps, **keys):
        return {"policy": "ladder", "steps": list(steps), **keys}

    large = {"model": "large"}
    return {
        "models": {
            "small": {"base_url": url, "model": "small-7b", "price": {"input": 1, "output": 2}},
            "large": {"base_url": url, "api_key": "the-models-key", "price": {"input": 10, "output": 30}},
            "unpriced": {"base_url": url},
            "tiny": {"base_url": url, "context": 10},
            "hasty": {"base_url": url, "timeout": 0.3},
            "tuned": {"base_url": url, "params": {"temperature": 0, "max_tokens": 77}},
            "twice": {"base_url": url, "params": {"n": 2}},
            "thinker": {"base_url": url, "price": {"input": 0, "output": 1, "reasoning": 10}},
            "down": {"base_url": closed_url},
        },
        "routes": {
            "single": {"policy": "single", "model": "small"},
            "blind": {"policy": "resample", "model": "small", "attempts": 3},
            "race": {"policy": "resample", "model": "small", "attempts": 4, "parallel": 3},
            "race-tokens": ladder({"model": "small", "attempts": 3, "parallel": 3}, limits={"tokens": 900}),
            "feedback": {"policy": "repair", "model": "small", "attempts": 3},
            "trial": {"split": {"single": 3, "feedback": 1}, "experiment": "first-trial"},
            "by-task": {"split": {"single": 1, "feedback": 1}, "sticky": "task"},
            "strict": {"policy": "single", "model": "small", "on_failure": "error"},
            "ladder": ladder({"model": "small", "attempts": 2}, large),
            "mixed": ladder({"model": "unpriced"}, large),
            "from-tiny": ladder({"model": "tiny", "attempts": 2}, large),
            "only-tiny": ladder({"model": "tiny", "attempts": 2}),
            "from-hasty": ladder({"model": "hasty"}, large),
            "from-down": ladder({"model": "down"}, large),
            "retuned": ladder({"model": "tuned", "attempts": 2, "params": {"top_p": 0.5}}),
            "roomier": ladder({"model": "small", "attempts": 3}, {"model": "small", "params": {"max_tokens": 900}}),
            "from-twice": ladder({"model": "twice"}),
            "thinking-usd": ladder({"model": "thinker"}, limits={"usd": 0.001}),
            "seconds": ladder({"model": "small", "attempts": 9}, limits={"seconds": 1.5}),
            "tokens": ladder({"model": "small", "attempts": 9}, limits={"tokens": 400}),
            "many-tokens": ladder({"model": "small"}, limits={"tokens": 50_000}),
            "usd": ladder({"model": "small", "attempts": 2}, large, limits={"usd": 0.0005}),
            "step-tokens": ladder({"model": "small", "attempts": 9, "limits": {"tokens": 250}}, large),
        },
    }
