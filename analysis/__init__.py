"""What analysts ask of the ledger. Each function returns what its command prints as JSON."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passgate.analysis.comparison import compare
    from passgate.analysis.evaluation.eval_options import evaluate
    from passgate.analysis.reports import report
    from passgate.analysis.tuning import tune

__all__ = ["compare", "evaluate", "report", "tune"]

_MODULES = {"compare": "comparison", "evaluate": "evaluation.eval_options", "report": "reports", "tune": "tuning"}


def __getattr__(name: str) -> object:
    """Every command imports this package, and few need scipy or the engine."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
