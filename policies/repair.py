"""The `repair` policy: a retry is shown the failure."""

from pydantic import NonNegativeFloat

from passgate.policies.ladder import Count, History, Step, ladder
from passgate.policy import Attempts, ModelName, Task


def repair(
    task: Task,
    model: ModelName,
    attempts: Count = 3,
    temperature: NonNegativeFloat | None = None,
    history: History = "all",
    timeout_hint: bool = True,
) -> Attempts:
    """The failed reply, and feedback on its failure."""
    step = Step(
        model=model,
        attempts=attempts,
        retry="repair",
        temperature=temperature,
        history=history,
        timeout_hint=timeout_hint,
    )
    return ladder(task, [step])
