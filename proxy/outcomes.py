"""`POST /v1/outcomes`: whether a reply, a task, a session or a commit turned out to be right."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request

from passgate.ledger import commit_outcomes, git_log, outcomes
from passgate.ledger.commit_outcomes import CommitReport
from passgate.ledger.matching_job import MatchingJob
from passgate.metering.keys.key_limits import Role
from passgate.proxy import body
from passgate.proxy.auth import account_of
from passgate.proxy.errors import ApiError
from passgate.services import Services

DIFF_TYPE = "text/x-diff"
ROOT_COMMIT_HEADER = "x-passgate-root-commit"
FLAGS = ("correct", "history", "include_unsure", "dry_run")
"""The query of a request that sends a diff."""

Answer = TypeVar("Answer")

# Diffs wait their turn here, so that they never hold the threads that the gate needs.
_COMMIT_THREAD = ThreadPoolExecutor(1, "commit-outcomes")


class Outcome(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    id: body.Label | None = None
    session: body.Label | None = None
    task: body.Label | None = None
    correct: bool


async def handle(services: Services, request: Request) -> dict[str, Any]:
    account, engine = account_of(request.scope), services.writer.engine
    owner = account.name if account and account.terms.role == Role.CLIENT else None
    sent = await body.read_bytes(request)
    if request.headers.get("content-type", "").lower().startswith(DIFF_TYPE):
        record = partial(commit_outcomes.record, engine, _commit_report(request, sent), owner, MatchingJob.run_in_child)
        try:
            return await _in_ledger(record, _COMMIT_THREAD)
        except git_log.LogTooLarge as error:
            raise ApiError(413, _sentence(error), "request_too_large") from None
        except git_log.BadLog as error:
            raise ApiError(400, _sentence(error), "invalid_type") from None
        except commit_outcomes.UnknownRepository as error:
            raise ApiError(404, _sentence(error), "repository_not_found") from None
    by, value, correct = _named_outcome(sent)
    if not (updated := await _in_ledger(partial(outcomes.set_correct, engine, by, value, correct, owner))):
        raise ApiError(404, outcomes.not_found(by), "request_not_found", by)
    return {"updated": updated}


def _named_outcome(sent: bytes) -> tuple[outcomes.By, str, bool]:
    try:
        outcome = body.validate(body.decode(sent), Outcome)
    except ApiError:
        if sent.startswith((b"commit ", b"diff --git ")) or b'"commit"' in sent[:1000]:
            message = f"The proxy cannot look a commit up. Send its diff as {DIFF_TYPE}, or run `passgate outcome`."
            raise ApiError(400, message, "invalid_type", "commit") from None
        raise
    named: dict[outcomes.By, str | None] = {"id": outcome.id, "session": outcome.session, "task": outcome.task}
    given = [(by, value, outcome.correct) for by, value in named.items() if value is not None]
    if len(given) != 1:
        raise ApiError(400, "Give one of id, session and task.", "invalid_type", "id")
    return given[0]


def _commit_report(request: Request, log: bytes) -> CommitReport:
    flags = {}
    for name, value in request.query_params.items():
        if name not in FLAGS or value not in ("true", "false"):
            raise ApiError(400, f"The query takes only {', '.join(FLAGS)}, each true or false.", "invalid_type")
        flags[name] = value == "true"
    if flags.pop("history", False) == ("correct" in flags):
        raise ApiError(400, "The query should give either correct or history=true.", "invalid_type", "correct")
    if not re.fullmatch(commit_outcomes.ROOT_COMMIT, root_commit := request.headers.get(ROOT_COMMIT_HEADER, "")):
        message = f"{ROOT_COMMIT_HEADER} should be what `git rev-list --first-parent --max-parents=0 HEAD` prints."
        raise ApiError(400, message, "invalid_type", ROOT_COMMIT_HEADER)
    return CommitReport(log=log, root_commit=root_commit, correct=flags.pop("correct", None), **flags)


async def _in_ledger(work: Callable[[], Answer], threads: ThreadPoolExecutor | None = None) -> Answer:
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work)
    except ChildProcessError:
        raise  # no fault of the ledger's
    except (OSError, SQLAlchemyError):
        raise ApiError(
            503, "The ledger is busy. Send this again.", "ledger_busy", headers={"retry-after": "5"}
        ) from None


def _sentence(error: Exception) -> str:
    text = str(error)
    return f"{text[0].upper()}{text[1:]}."
