"""Keys made by the real command, run in this process."""

import json
import secrets

from typer.testing import CliRunner

from passgate.cli import app
from tests.support.proxy import CHAT


def keys(database, *arguments):
    done = CliRunner().invoke(app, ["keys", *map(str, arguments), "--json", "--database", database])
    assert done.exit_code == 0, (done.output, done.exception)
    return json.loads(done.stdout)


class Key:
    def __init__(self, database, *options):
        self.database, self.name = database, f"key-{secrets.token_hex(4)}"
        self.secret = keys(database, "create", self.name, *options)["key"]
        self.headers = {"authorization": f"Bearer {self.secret}"}

    def chat(self, proxy, model="paid", messages=CHAT, **fields):
        return self.post(proxy, "/chat/completions", model=model, messages=messages, **fields)

    def post(self, proxy, path, **fields):
        return proxy.http.post(path, json=fields, headers=self.headers)

    def listed(self):
        return next(record for record in keys(self.database, "list") if record["name"] == self.name)


def code(response):
    return response.status_code, response.json().get("error", {}).get("code")
