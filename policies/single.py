"""The `single` policy: no retry."""

from passgate.policy import Attempt, Attempts, ModelName, Task


def single(task: Task, model: ModelName) -> Attempts:
    """One attempt, tested and logged: the control arm."""
    yield Attempt(model, task.messages)
