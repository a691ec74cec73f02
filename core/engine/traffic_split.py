"""Assigns live traffic to the arms of an experiment. A hash decides, so every process agrees and none keeps state."""

from bisect import bisect
from itertools import accumulate

from passgate.config.schema import Split
from passgate.digests import json_digest
from passgate.records import Assignment, Request


def assign(split: Split, request: Request) -> Assignment:
    experiment, unit = split.experiment or request.name, _unit(split, request)
    arms = sorted(split.split)  # reordering the config must not move anybody
    edges = list(accumulate(split.split[arm] for arm in arms))
    draw = int(json_digest([experiment, unit])[:12], 16) / 16**12
    arm = arms[min(bisect(edges, draw * edges[-1]), len(arms) - 1)]
    return Assignment(experiment=experiment, arm=arm, unit=unit, probability=split.split[arm] / edges[-1])


def _unit(split: Split, request: Request) -> str:
    if request.session and split.sticky == "session":
        return f"session:{request.session}"
    if request.task_id:
        return f"task:{request.task_id}"
    # Every turn of a conversation begins with the same words from the user.
    opening: list[object] = []
    for message in request.body["messages"]:
        if message["role"] == "assistant" and opening:
            break
        if message["role"] == "user":
            opening.append(message.get("content"))
    return f"conversation:{json_digest([request.session, opening])[:20]}"
