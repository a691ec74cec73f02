"""Sends HumanEval tasks through a proxy, and scores what it served on the hidden tests."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from passgate import Unverifiable
from passgate.jobs import SandboxSettings
from passgate.registry import Registry
from passgate.verify.prompt.conversation_reader import ConversationReader


def read_tasks(folder):
    return [json.loads(line) for line in (folder / "tasks.jsonl").read_text().splitlines()]


def ask_all(proxy, route, tasks, *, at_once=2, wording="{}", **fields):
    """The text and the `passgate` object of each task's reply."""

    def ask(task):
        messages = [{"role": "user", "content": wording.format(task["prompt"])}]
        extension = {"tests": "\n".join(task["given_tests"]), "task_id": task["task_id"]}
        return proxy.ask(route, messages, passgate=extension, **fields)

    with ThreadPoolExecutor(at_once) as clients:
        return list(clients.map(ask, tasks))


def hidden_checks(tasks, texts):
    return asyncio.run(_hidden_checks(tasks, texts))


async def _hidden_checks(tasks, texts):
    registry = Registry()
    reader = ConversationReader(registry.languages, list(registry.extractors.values()))
    sandbox = registry.sandboxes["docker"](SandboxSettings())

    async def check(task, text):
        hidden = f"{task['test']}\ncheck({task['entry_point']})"
        tests = reader.tests([{"role": "user", "content": task["prompt"]}], hidden, "python")
        try:
            candidate = reader.candidate(text, tests)
        except Unverifiable:
            return None
        return candidate and await sandbox.run(registry.languages["python"].job(candidate, tests))

    try:
        return [await check(task, text) for task, text in zip(tasks, texts, strict=True)]
    finally:
        await sandbox.close()


def is_correct(check):
    return check is not None and check.verdict == "passed"
