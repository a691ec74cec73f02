import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.support.proxy import CHAT, Proxy, until
from tests.support.upstream import Say, Upstream


def test_every_reply_that_a_client_received_is_in_the_ledger_after_kill_9(tmp_path):
    with Upstream(lambda body: Say("hello")) as upstream:
        config = {"models": {"m": {"base_url": upstream.url}}}
        with Proxy(tmp_path, config) as proxy, closing(sqlite3.connect(tmp_path / "passgate.db")) as database:
            database.execute("BEGIN EXCLUSIVE")  # so that nothing but the spool can save the rows
            with ThreadPoolExecutor(8) as clients:
                replies = list(clients.map(lambda n: proxy.post("m", CHAT, stream=n % 2 == 0), range(100)))
            proxy.process.kill()
            proxy.process.wait()
            database.rollback()
            assert database.execute("SELECT count(*) FROM requests").fetchone() == (0,)
            with Proxy(tmp_path, config):
                stored = until(lambda: database.execute("SELECT request_id FROM attempts").fetchall())
    assert sorted(row[0] for row in stored) == sorted(reply.headers["x-passgate-id"] for reply in replies)
