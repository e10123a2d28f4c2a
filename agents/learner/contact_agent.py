"""The learner on tasks with contact: when it turns to its networks, and how it then practises."""

import math
import time
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.agent import Learner
from motorlearn.agents.learner.contact_contest import compare_models, looks_rough
from motorlearn.agents.learner.controller import Situation
from motorlearn.agents.learner.policy_agent import VARIETY
from motorlearn.agents.learner.settings import CAPACITY, LearnerSettings
from motorlearn.agents.learner.value_learner import ValueLearner
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.kernel import one_thread

if TYPE_CHECKING:
    from motorlearn.agents.learner.diagnosis import Diagnosis

CONTACT_CAPACITY = 50_000
LARGE = 20  # observations and actions together, beyond which a smooth model must prove itself
WARM_UP = 250  # random steps before the networks act
CONTESTS = (125, 250, 500, 1000, 2000)  # the steps at which the two kinds of model are compared
SECOND_CHANCES = (250, 500, 1000)  # those at which it may turn from the networks to a smooth model
_REWARD_CHECKS = (10, 30, 100)  # its own steps, at which earlier rewards are put to the test
_HEAD_START = 50  # steps' worth of training, with which the networks begin
_COLOUR, _FIRST_COLOUR = 0.5, 0.8  # the correlation of one step's noise with the next's
_SPENT = (0.3, 0.75)  # the shares of a time budget after which planning stops, and then training


class ContactLearner(Learner):
    """A learner that gives up its smooth model for networks if those predict new steps better.

    Attributes:
        networks: Its ``ValueLearner``, once it has one. It then has no ``belief``.
        uses_networks: Whether it has turned to them, though it may still be warming up.
    """

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        self.networks: ValueLearner | None = None
        self.uses_networks = self._smooth_passed = False
        super().__init__(name, world, settings, seed, env)
        self._wander = np.zeros(self.actions.size)  # the exploration noise
        self._spent = 0.0  # seconds, on choosing the last action

    @property
    def model(self) -> Any:
        """What it has found: its ``networks`` or its ``belief``."""
        return self.networks or self.belief

    def diagnose(self) -> "Diagnosis":
        from motorlearn.agents.learner.contact_diagnosis import diagnose_contact

        if self.belief or not self.uses_networks:
            return super().diagnose()
        with one_thread():
            return diagnose_contact(self)

    @property
    def _may_choose(self) -> bool:
        """Whether held-out errors decide which kind of model it has."""
        return self.settings.contact is None and self._needs_smooth_model() is None

    def _needs_smooth_model(self) -> str | None:
        """What only the smooth model serves, if it has been asked for any such thing."""
        settings = self.settings
        causes = {
            "the lagrangian agent": self.name == "lagrangian",
            "a described task (pass describe=False)": self.task is not None,
            "discrete actions": self.actions.choices is not None,
            "limits": settings.limits is not None,
            "a regressor": settings.regressor is not None,
            "a planner": settings.planner is not None,
            f"feedback={settings.feedback!r}": settings.feedback not in ("replan", "policy"),
        }
        return next((cause for cause, holds in causes.items() if holds), None)

    def _starting_capacity(self) -> int:
        if self.settings.contact and (cause := self._needs_smooth_model()):
            raise ValueError(f"contact=True cannot be combined with {cause}.")
        large = len(self.low) + self.actions.size > LARGE
        self.uses_networks = bool(self.settings.contact or (large and self._may_choose))
        return self._capacity

    @property
    def _capacity(self) -> int:
        return int(self.settings.capacity or (CONTACT_CAPACITY if self.uses_networks else CAPACITY))

    @property
    def _warm_up(self) -> int:
        return int(min(max(WARM_UP, self.settings.warm_up), self._capacity))

    def _take_earlier_data(self, parameters: Data | None = None) -> None:
        own = self.rows
        if not self.uses_networks:
            super()._take_earlier_data(parameters)
            if self._earlier is not None and self._may_choose and self.belief:
                with one_thread():
                    self._reconsider()
        if not self.uses_networks:
            return
        if self._earlier is not None:
            self.experience.replace(own)  # Networks have room for what thinning may have dropped.
            self.experience.prepend(self._earlier)
        self.experience.keep_latest()
        with one_thread():
            if self.networks and self._earlier is not None:
                self.networks.see(self._labelled(self._earlier))
            self._start_if_ready()

    def _join_trial(self, start: Situation) -> None:
        if not self.uses_networks:
            super()._join_trial(start)

    def _explore(self, observation: Array) -> Any:
        if not self.uses_networks:
            return super()._explore(observation)
        began, colour = time.perf_counter(), _COLOUR if self.networks else _FIRST_COLOUR
        fresh = self.rng.normal(size=self.actions.size)
        self._wander = colour * self._wander + math.sqrt(1 - colour**2) * fresh
        if self.networks:
            noise = self._wander * self.settings.exploration / LearnerSettings.exploration
            scaled: Any = self._plan(self.networks, observation, self.rng, noise, _SPENT[0])
        else:
            scaled = np.tanh(1.2 * self._wander * self._first_noise / LearnerSettings.exploration)
        self._spent = time.perf_counter() - began
        return self.actions.unscaled(scaled[None])[0]

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        if not self.networks:
            return super()._act(observation, memory, rng)
        # The same observation meets the same proposals, and any other meets new ones.
        proposing = np.random.default_rng([self.seed, zlib.crc32(observation.tobytes())])
        calm = np.zeros(self.actions.size)
        scaled: Any = self._plan(self.networks, observation, proposing, calm, _SPENT[1])
        scaled = scaled if rng is None else rng.normal(scaled, VARIETY)
        return self.actions.unscaled(scaled[None])[0], None

    def _plan(
        self,
        networks: ValueLearner,
        observation: Array,
        rng: np.random.Generator,
        noise: Array,
        share: float,
    ) -> Any:
        return networks.plan(observation, rng, noise, self.settings.horizon, self._deadline(share))

    def _deadline(self, share: float) -> float:
        """The time at which this share of an action's budget will have gone, from now."""
        return float(time.perf_counter() + share * (self.settings.time_budget or math.inf))

    def _make_policy(self) -> NetworkPolicy | None:
        return self.networks.policy if self.networks else super()._make_policy()

    def _learn_from(self, transition: Transition) -> None:
        if not self.uses_networks:
            super()._learn_from(transition)
            if self.num_timesteps in CONTESTS and self._may_choose and self.belief:
                self._reconsider()
            return
        deadline = self._deadline(_SPENT[1]) - self._spent
        self.experience.keep_latest()
        if self.num_timesteps in SECOND_CHANCES and self._may_choose and self._smooth_is_good():
            self._use_smooth_model()
        elif self.networks:
            self.networks.see(self._labelled(self.rows.take(slice(-1, None))))
            self._check_rewards(self.networks)
            if self.settings.within_trials:
                self.networks.train(self.rows, self._labelled, self.rng, deadline)
            elif transition.terminated or transition.truncated:
                self._train(self.networks, len(self._trial.actions))
        else:
            self._start_if_ready()

    def _reconsider(self) -> None:
        """Turn to the networks if the smooth model errs, and they do about as well.

        One that has served well may only be having a bad spell, so it is forgiven once.
        """
        assert self.belief is not None
        errors = None
        if looks_rough(self.belief, self.rows):
            errors = compare_models(self.fitter, self.rows, self.belief.hypothesis, self.seed)
        if errors is None or not errors.poor:
            self._smooth_passed = True
        elif errors.favours_network:
            self._choose_networks(not self._smooth_passed)
            self._smooth_passed = False

    def _smooth_is_good(self) -> bool:
        fitter = self.fitter
        return compare_models(fitter, self.rows, fitter.first_hypothesis, self.seed).favours_smooth

    def _use_smooth_model(self) -> None:
        self._choose_networks(False)
        self._memory, self._smooth_passed = None, True
        self._keep_a_few(self.rows)
        self._refit(tune=True)

    def _keep_a_few(self, rows: Rows) -> None:
        """Keep what a smooth model has room for. To thin all of the rows would be slow."""
        self.experience.replace(rows.take(slice(-3 * self._capacity, None)))
        self.experience.thin()

    def _check_rewards(self, networks: ValueLearner) -> None:
        """Start the task afresh if its own steps contradict the rewards that it has learned."""
        if not self._check_given(self.rows.take(slice(-WARM_UP, None))):
            self._relearn_rewards(networks)
        elif (
            networks.steps in _REWARD_CHECKS
            and not self.given
            and networks.doubts_earlier_rewards(self.rows)
        ):
            self.experience.forget_earlier_rewards()
            self._relearn_rewards(networks)

    def _relearn_rewards(self, networks: ValueLearner) -> None:
        networks.start_task(self.rng)
        networks.outcome.see(self.labelled_rows)
        self._give_head_start(networks)

    def _start_if_ready(self) -> None:
        if self.networks or len(self.experience) < self._warm_up:
            return
        self._check_given(self.rows)
        networks = self._new_networks(self.rng)
        networks.see(self.labelled_rows)
        self._give_head_start(networks)
        self.networks = networks
        self.belief = self.nominal = self.best = None  # Until now, ``predict`` has planned on it.
        self._explorer = self._next_plan = self._probe = None

    def _new_networks(self, rng: np.random.Generator) -> ValueLearner:
        return ValueLearner(len(self.low), self.actions.size, self.settings.discount, rng)

    def _choose_networks(self, chosen: bool) -> None:
        self.networks, self.uses_networks = None, chosen
        self.experience.capacity = self._capacity

    def _give_head_start(self, networks: ValueLearner) -> None:
        self._train(networks, 0 if self.settings.time_budget else _HEAD_START)

    def _train(self, networks: ValueLearner, steps: int) -> None:
        for _ in range(steps):
            networks.train(self.rows, self._labelled, self.rng)

    def _total_paid(self, rows: Rows) -> float:
        """A checksum of the rewards, which shows whether loading has changed a given one."""
        return float(np.nansum(self._labelled(rows).rewards * np.cos(np.arange(rows.size))))

    def to_data(self) -> Data:
        contact = None
        if self.uses_networks:
            contact = {
                "networks": self.networks and self.networks.to_data(),
                "noise": self._wander,
                "paid": self._total_paid(self.rows),
            }
        return super().to_data() | {"contact": contact, "smooth_passed": self._smooth_passed}

    def restore(self, data: Data) -> None:
        saved, wanted = data.get("contact"), self.settings.contact
        if saved and wanted is None and (cause := self._needs_smooth_model()):
            raise ValueError(
                f"This agent has turned to networks, which cannot serve {cause}. To drop them, and "
                "fit a smooth model to its steps, pass contact=False too."
            )
        self._choose_networks(bool(saved) if wanted is None else wanted)
        self._smooth_passed = data.get("smooth_passed", False)
        rows = Rows(**data["episodes"])
        if saved and not self.uses_networks:
            self._keep_a_few(rows)
            data = data | {"episodes": self.rows._asdict(), "cache": None}
        elif saved:
            self._wander = saved["noise"]
        if self.uses_networks and saved and saved["networks"]:
            self.networks = self._new_networks(np.random.default_rng(0))
            self.networks.restore(saved["networks"])
        super().restore(data)
        if (
            self.networks
            and saved
            and not np.isclose(saved["paid"], self._total_paid(rows), atol=0)
        ):
            with one_thread():
                self._relearn_rewards(self.networks)
