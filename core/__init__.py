"""Learn motor skills in a handful of trials.

Importing the package registers its environments. Everything else loads on first use, so the
import costs no more than Gymnasium's.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from motorlearn.registration import register_environments

if TYPE_CHECKING:
    from motorlearn.agents.catalogue import load_agent as load_agent
    from motorlearn.agents.catalogue import make_agent as make_agent

__version__ = "0.1.0"

_HOMES = {
    "ArmTask": "task",
    "ExpectedReward": "agents.search.outcome",
    "HyperBF": "agents.models.hyperbf",
    "LocalRegression": "agents.models.local",
    "LogisticHyperBF": "agents.search.outcome_logistic",
    "Optimizer": "agents.search.optimizer",
    "RBF": "agents.models.rbf",
    "ShotTask": "task",
    "SmoothedBins": "agents.search.outcome",
    "WeightedSuccess": "agents.search.outcome",
    "evaluate": "agents.evaluation",
    "fit_model": "agents.logs.fitting",
    "load_agent": "agents.catalogue",
    "load_model": "agents.logs.model",
    "make_agent": "agents.catalogue",
    "minimize": "agents.search.optimizer",
    "plan": "agents.planning.standalone",
    "relax": "agents.thesis.relax",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'motorlearn' has no attribute {name!r}")
    return getattr(import_module(f"motorlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_environments()
