"""The `resample` policy: a retry starts afresh."""

from pydantic import NonNegativeFloat

from passgate.policies.ladder import Count, Parallel, Step, ladder
from passgate.policy import Attempts, ModelName, Task


def resample(
    task: Task,
    model: ModelName,
    attempts: Count = 3,
    temperature: NonNegativeFloat | None = None,
    parallel: Parallel = 1,
) -> Attempts:
    """The original messages again, with no trace of the failure."""
    return ladder(
        task, [Step(model=model, attempts=attempts, retry="resample", temperature=temperature, parallel=parallel)]
    )
