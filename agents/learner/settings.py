"""The learner's options."""

import dataclasses
from typing import Any

from motorlearn.agents.learner.limits import checked_limits
from motorlearn.agents.models.regressor import Regressor
from motorlearn.options import check_count, check_flag, check_number

CAPACITY = 2000  # transitions, by default, for a smooth model


@dataclasses.dataclass(frozen=True)
class PlanningSettings:
    """How an agent plans.

    Attributes:
        planner: The trajectory optimiser. By default iLQR, or sampling for discrete actions.
        feedback: How the plan is followed.
        restarts: Random starts in a search for a plan, if the task is not an easy one.
        horizon: The steps that a plan looks ahead, if the task has no deadline. By default, the
            described horizon, or else half of an episode, from 100 to 250.
        discount: The weight of each further step's reward. By default 1, or 1 − 1/horizon if
            episodes can terminate early.
        limits: (low, high) for each entry of the flat observation, infinite where there is none.
    """

    planner: str | None = None
    feedback: str = "replan"
    restarts: int = 24
    horizon: int | None = None
    discount: float | None = None
    limits: Any = None

    def __post_init__(self) -> None:
        if self.limits is not None:  # As plain numbers, they can be saved and compared.
            object.__setattr__(self, "limits", checked_limits(self.limits).tolist())
        object.__setattr__(self, "restarts", check_count("restarts", self.restarts, 0, 10_000))
        if self.horizon is not None:
            object.__setattr__(self, "horizon", check_count("horizon", self.horizon, 1, 2000))
        if self.discount is not None:
            check_number("discount", self.discount, 0, 0.9999, above=True)


@dataclasses.dataclass(frozen=True)
class LearnerSettings(PlanningSettings):
    """How an agent learns.

    Attributes:
        regressor: A regressor, or its name, to use in place of the agent's own model of motion.
        model: Earlier data to start from.
        exploration: The noise on the actions at first, as a share of their limits, or the chance
            of a random discrete action.
        warm_up: Steps at the very start that are only noise.
        within_trials: Whether to refit during a trial too, and not only after it.
        capacity: The most transitions that it keeps. By default 2,000, or 50,000 with contact.
        realtime: Whether fits and searches run in another process, so that no action waits for one.
        contact: Whether it learns networks for the motion, a value and a policy, in place of a
            smooth model. By default, held-out errors decide.
        time_budget: With contact, the most seconds for an action and the learning that follows it.
    """

    regressor: str | Regressor | None = None
    model: Any = None
    exploration: float = 0.15
    warm_up: int = 6
    within_trials: bool = True
    capacity: int | None = None
    realtime: bool = False
    contact: bool | None = None
    time_budget: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("exploration", self.exploration, 0, 1)
        if self.capacity is not None:
            capacity = check_count("capacity", self.capacity, 50, 100_000)
            object.__setattr__(self, "capacity", capacity)
        check_count("warm_up", self.warm_up, 2, self.capacity or CAPACITY)
        check_flag("within_trials", self.within_trials)
        check_flag("realtime", self.realtime)
        if self.contact is not None:
            object.__setattr__(self, "contact", check_flag("contact", self.contact))
        if self.contact and self.realtime:
            raise ValueError("With contact=True, set time_budget in place of realtime=True.")
        if self.time_budget is not None:
            check_number("time_budget", self.time_budget, 0, above=True)
            if not (self.contact and self.within_trials):
                raise ValueError(
                    "time_budget needs contact=True and within_trials=True, as only the networks' "
                    "work can be cut short. For a smooth model, use realtime=True."
                )
