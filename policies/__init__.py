"""The built-in policies. None does any I/O."""

from collections.abc import Mapping

from passgate.hooks import hookimpl
from passgate.policies import ladder, repair, resample, single
from passgate.policy import Policy


@hookimpl
def passgate_policies() -> Mapping[str, Policy]:
    return {
        "single": single.single,
        "resample": resample.resample,
        "repair": repair.repair,
        "ladder": ladder.ladder,
    }
