"""What is particular to a database that is a server."""

import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest

from passgate.cli.doctor import _ledger as examine
from passgate.cli.run import summary
from passgate.ledger import queries, writer
from passgate.ledger.database import LedgerError, connect, spool_of
from passgate.ledger.spool import Segment, drain
from tests.e2e.replicas.cluster import replica, spooled
from tests.ledger.test_writer import entry
from tests.support.postgres import PASSWORD, ask
from tests.support.proxy import CHAT, RIGHT, run, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Say, Upstream

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_each_spelling_names_one_ledger_and_one_spool(server, scheme):
    url = server.fresh_schema()
    spelt = url.replace("postgresql", scheme, 1)
    connect(spelt, create=True).dispose()
    assert ask(url, "SELECT count(*) FROM requests") == [(0,)]
    assert spool_of(spelt) == spool_of(url.replace(PASSWORD, "changed")) != spool_of(server.fresh_schema())


def test_sqlite_does_not_import_the_driver(tmp_path):
    opening = "from passgate.ledger.database import connect; connect('sqlite:///a.db', create=True)"
    program = f"import sys, passgate.cli, passgate.proxy.server; {opening}; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://passgate:hush@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://passgate@127.0.0.1:{port}/postgres?password=hush", "password authentication failed"),
        ("postgresql://passgate:{password}@127.0.0.1:{port}/absent", '"absent" does not exist'),
        ("postgresql://passgate:hush@127.0.0.1:{port}/postgres?colour=red", "colour"),
        ("postgresql://passgate:a@hush@127.0.0.1:{port}/postgres", "%40"),
        ("postgresql://passgate:hush/postgres", "should be a URL"),
        ("mysql://passgate:hush@127.0.0.1:{port}/postgres", "SQLite file or in Postgres"),
    ],
)
def test_what_waiting_would_not_mend_is_refused_at_the_start_without_the_password(server, url, message):
    url = url.format(port=server.port, password=PASSWORD)
    with pytest.raises(LedgerError, match=message) as raised:
        writer.Writer(url)
    finding = examine(url)
    assert finding.status == "fault"
    assert not any(secret in f"{raised.value} {finding}" for secret in ("hush", PASSWORD))


def test_doctor_and_run_name_the_ledger_without_its_password(server, capsys):
    url = server.fresh_schema()
    finding = examine(url)
    connect(url, create=True).dispose()
    summary.show(url, [], datetime.now(UTC), 0, by_hook=False, as_json=True)
    assert (finding.status, PASSWORD in finding.detail) == ("ok", False)
    assert json.loads(capsys.readouterr().out)["database"] == url.replace(f":{PASSWORD}", "")


def test_a_server_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(LedgerError, match="timeout"):
        queries.open_ledger(f"postgresql://passgate@127.0.0.1:{silent.getsockname()[1]}/x?connect_timeout=2")


def test_a_long_outage_makes_one_file_and_one_warning(server, monkeypatch):
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.001)
    monkeypatch.setattr(writer, "BATCHING_SECONDS", 0.001)
    tries, warnings, url = [], [], server.fresh_schema()
    monkeypatch.setattr(writer, "drain", lambda *given: (tries.append(1), drain(*given)))
    monkeypatch.setattr(writer.log, "warning", lambda *words, **_: warnings.append(words))
    server.stop()
    rows = writer.Writer(url)  # the tables are still to be made
    rows.start()
    for number in range(30):
        rows.write(entry(str(number)))
        tries.clear()
        until(lambda: len(tries) > 1)
    assert len(list(spool_of(url).glob("*.jsonl"))) <= 2  # the first may have been closed before the first failure
    assert [words[0] for words in warnings].count("rows wait in %s: %s") == 1
    server.start()
    until(lambda: not any(spool_of(url).glob("*.jsonl")))
    assert ask(url, "SELECT count(*) FROM requests") == [(30,)]
    rows.close()


def test_replicas_that_drain_the_same_rows_in_opposite_orders_do_not_deadlock(server):
    url = server.fresh_schema()
    entries = [entry(str(number)) for number in range(500)]
    # Another name for the same place gives each a spool of its own.
    engines = [connect(each, create=True) for each in (url, f"{url}&hostaddr=127.0.0.1")]
    for engine, order in zip(engines, (entries, entries[::-1]), strict=True):
        segment = Segment(spool_of(engine.url))
        for each in order:
            segment.append(each)
        segment.close()
    with ThreadPoolExecutor() as pool:
        list(pool.map(drain, engines))
    assert ask(url, "SELECT count(*) FROM attempts") == [(500,)]


def test_sigterm_lets_a_stream_and_a_gated_request_finish_and_the_commands_find_them(server, tmp_path):
    require_engine()
    hold, url = threading.Event(), server.fresh_schema()
    with Upstream(lambda _: Say(RIGHT, hold=hold)) as upstream, ThreadPoolExecutor() as clients:
        config = {"models": {"m": {"base_url": upstream.url}}, "routes": {"r": {"policy": "single", "model": "m"}}}
        with replica(tmp_path, config | {"database": url}, "--lame-duck", "2") as proxy:
            ready = proxy.url.removesuffix("v1") + "ready"
            until(lambda: proxy.http.get(ready).status_code == 200)
            stream, gated = clients.submit(proxy.ask, "m", CHAT, stream=True), clients.submit(proxy.ask, "r")
            until(lambda: len(upstream.received) == 2)
            proxy.process.terminate()
            until(lambda: proxy.http.get(ready).status_code == 503)
            with pytest.raises(httpx.TransportError):
                until(lambda: proxy.http.get(ready) is None)
            hold.set()
            assert (stream.result()[0], gated.result()[1]["verdict"]) == (RIGHT, "passed")
            assert (proxy.process.wait(30), spooled(proxy)) == (0, [])
    rows = "SELECT route, verdict, completion_tokens FROM requests ORDER BY route"
    assert ask(url, rows) == [("m", None, 20), ("r", "passed", 20)]
    assert "<- served" in run("log", gated.result()[1]["id"][:8], cwd=tmp_path).stdout
