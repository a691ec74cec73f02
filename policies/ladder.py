"""Steps of model, attempts and retry kind. `resample` and `repair` are ladders of one step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, NonNegativeFloat, field_validator

from passgate.policies.feedback import repair_turns
from passgate.policy import RAISED_TEMPERATURE, Attempt, Attempts, Limits, Message, ModelName, Outcome, Settings, Task
from passgate.reasons import Failure

Count = Annotated[int, Field(ge=1, le=100)]
Parallel = Annotated[int, Field(ge=1, le=32)]
History = Literal["all", "last"]
Retry = Literal["resample", "repair", "escalate"]


class Step(Settings):
    model: ModelName
    attempts: Count = 1
    retry: Retry | dict[Literal[Failure, "default"], Retry] = "resample"
    temperature: NonNegativeFloat | None = None
    parallel: Parallel = 1
    params: dict[str, JsonValue] = Field(default_factory=dict)
    limits: Limits | None = None
    start: Literal["original", "repair"] = "original"
    history: History = "all"
    timeout_hint: bool = True

    @field_validator("retry")
    @classmethod
    def _upstream_has_no_feedback(cls, retry: Any) -> Any:
        if isinstance(retry, dict) and retry.get("upstream") == "repair":
            raise ValueError("a failed call brings no code to repair")
        return retry

    def retry_after(self, outcome: Outcome) -> Retry:
        if isinstance(self.retry, str):
            return self.retry
        return self.retry.get(outcome.check.failure or "default", self.retry.get("default", "resample"))


def ladder(task: Task, steps: Annotated[Sequence[Step], Field(min_length=1)]) -> Attempts:
    """Climb the steps until an attempt passes."""
    outcomes: list[Outcome] = []
    for step in steps:
        step_start = len(outcomes)
        while len(in_step := outcomes[step_start:]) < step.attempts:
            kind = step.retry_after(in_step[-1]) if in_step else _first_attempt_kind(step, outcomes)
            if kind == "escalate":
                break
            messages = _repair_messages(task, step, outcomes, step_start) if kind == "repair" else task.messages
            params = dict(step.params)
            if in_step and step.temperature is not None:
                params["temperature"] = step.temperature
            params |= _params_for_variety(step, messages, outcomes)
            limits = step.limits.less(outcome.cost for outcome in in_step) if step.limits else None
            attempt = Attempt(step.model, messages, params, limits)
            count = 1 if kind == "repair" else min(step.parallel, step.attempts - len(in_step))
            if count == 1:
                outcomes.append((yield attempt))
            else:
                retry_params = params if step.temperature is None else params | {"temperature": step.temperature}
                outcomes += yield [attempt, *[replace(attempt, params=retry_params)] * (count - 1)]


def _first_attempt_kind(step: Step, outcomes: Sequence[Outcome]) -> Literal["original", "repair"]:
    """Work on disk cannot be begun afresh, and a model that is not told of its failure would only repeat the claim."""
    is_default = "start" not in step.model_fields_set
    return "repair" if is_default and any(outcome.kept for outcome in outcomes) else step.start


def _repair_messages(task: Task, step: Step, outcomes: Sequence[Outcome], step_start: int) -> Sequence[Message]:
    known = outcomes if _first_attempt_kind(step, outcomes[:step_start]) == "repair" else outcomes[step_start:]
    last = next((outcome for outcome in reversed(known) if outcome.reply is not None), None)
    if last is None:
        return task.messages
    before = last.attempt.messages if step.history == "all" else task.messages
    return [*before, *repair_turns(last, timeout_hint=step.timeout_hint)]


def _params_for_variety(step: Step, messages: Sequence[Message], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """What must change so that a model which has answered these very messages can answer differently."""
    same = [
        outcome for outcome in outcomes if (outcome.attempt.model, outcome.attempt.messages) == (step.model, messages)
    ]
    repeats = [outcome for outcome in same if outcome.reply is not None]
    if not repeats:
        return {}
    sent = {**repeats[0].params, **step.params}
    changes: dict[str, Any] = {}
    if step.temperature is None and sent.get("temperature") == 0:
        changes["temperature"] = RAISED_TEMPERATURE
    seed = sent.get("seed")
    if isinstance(seed, int) and seed >= 0:  # llama.cpp and vLLM take -1 to mean a random seed
        changes["seed"] = seed + len(same if step.parallel > 1 else repeats)  # each of a batch took one
    return changes
