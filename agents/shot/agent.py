"""The model-based agent for tasks of one action, such as a basketball shot (thesis 5.2.2, 5.3)."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from motorlearn.agents.models.scaling import Scaling
from motorlearn.agents.search.box import even_points, maximise, with_contexts
from motorlearn.agents.search.outcome import (
    ExpectedReward,
    OutcomeModel,
    SmoothedBins,
    WeightedSuccess,
)
from motorlearn.agents.search.outcome_logistic import LogisticHyperBF
from motorlearn.agents.shot.aim import AimModel, Shots, inwardness
from motorlearn.agents.shot.base import BoxAgent
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.options import check_choice, check_flag

_CANDIDATES = 160
_RECENT = 2000  # shots, among which good ones are sought
_RIVAL_FROM = 30  # shots, after which the outcome model's forecasts compete with the aiming model's
_SCOUTING_FROM = 100  # and after which it chooses one shot in ten
_LEAD = 5.0  # the log Bayes factor at which it takes over
_THESIS_OPENING = 100
# For this many shots after the first hit, every second one surveys the ridge while hits are scarce.
_SURVEYING, _SCARCE, _LATELY = 150, 7, 24  # Scarce is at most 7 in the last 24.
_CROWDING = 0.1  # the distance within which earlier shots have tried a point
# The first distances soon leave few particles, about an anchor that may be poor. So the aiming
# model starts afresh, about the best shot yet, at these multiples of the opening's length.
_FRESH_STARTS = 1.5 ** np.arange(1, 6)


@dataclasses.dataclass(frozen=True)
class ShotSettings:
    """The options of ``hyperbf`` and ``lwr`` on shot tasks.

    Attributes:
        model: The model of success: "logistic", "least_squares" on the agent's own regressor, or
            "bins". By default the first for ``hyperbf`` and the second for ``lwr``.
        aim: Whether the aiming model chooses the shots until that model forecasts them better.
        exploration: "informative", or the "thesis" schedule: 100 random shots, then the best with
            shrinking noise, and a random one after every five.
        objective: "success" seeks the likeliest success wherever the rewards are 1 and 0, or are
            minus distances that come with ``info["is_success"]``. Elsewhere, and with "reward",
            the agent seeks the best expected reward.
    """

    model: str | None = None
    aim: bool = True
    exploration: str = "informative"
    objective: str = "success"

    def __post_init__(self) -> None:
        if self.model is not None:
            check_choice("model", self.model, ("logistic", "least_squares", "bins"))
        check_flag("aim", self.aim)
        check_choice("exploration", self.exploration, ("informative", "thesis"))
        check_choice("objective", self.objective, ("success", "reward"))


class ShotAgent(BoxAgent):
    """Models the outcome of each action in each context, and practises where it learns most."""

    Settings = ShotSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self._shift = self.rng.random(self.size)
        # A row is a shot's point, context, reward and success. Spare rows follow the last shot.
        self._table = np.empty((64, self.size + self._context_size + 2))
        self._count = 0
        self._seeks_success = self._binary or settings.objective == "success"
        self._aim: AimModel | None = None
        self._aims = settings.aim  # until the inputs prove too many
        self._model: OutcomeModel | None = None
        self._fitted = 0  # the shots behind that model
        self._evidence = 0.0  # the log Bayes factor for it, against the aiming model
        self._searched: tuple[object, Array] = None, np.empty(0)  # the last search, and its answer

    @property
    def told(self) -> str:
        if self._binary or self.settings.objective == "reward":
            return super().told
        return f"{super().told.removesuffix('.')}; after each shot, whether it scored."

    @property
    def shots(self) -> tuple[Array, Array, Array]:
        """The action, observation and reward of every shot so far."""
        table = self._table[: self._count].copy()
        return self._to_action(table[:, : self.size]), table[:, self.size : -2], table[:, -2]

    def expected(self, actions: Any, observation: Any) -> Array:
        """The modelled chance of success, or else the expected reward, of each of some actions."""
        if (score := self._score()) is None:
            raise ValueError("The agent has no model yet: it needs more shots, and a hit.")
        points = np.array([self._to_point(action) for action in np.asarray(actions)])
        return score(with_contexts(points[None], self._flatten(observation)[None]))

    def _explore(self, observation: Array) -> Array:
        if self.settings.exploration == "thesis":
            return self._to_action(self._scheduled(observation))
        scouting = self._count >= _SCOUTING_FROM and self._count % 10 == 0
        if self._aim is not None and not (self._model and (scouting or self._evidence > _LEAD)):
            if self._is_surveying():
                return self._to_action(self._survey(self._aim, observation))
            rows = with_contexts(self._candidates()[None], observation[None])
            rows[::2, : self.size] = self._aim.onto_ridges(rows[::2], self.rng)
            return self._to_action(rows[self._aim.information(rows).argmax(), : self.size])
        if self._model is None:
            return self._to_action(self._opening())
        anywhere = self.rng.uniform(-1, 1, (_CANDIDATES // 2, self.size))
        points = np.vstack([self._candidates(), anywhere])
        rows = with_contexts(points[None], observation[None])
        optimism = 3.0 if scouting else 1.5
        hopes = self._model.predict(rows) + optimism * self._model.uncertainty(rows)
        return self._to_action(points[hopes.argmax()])

    def _opening(self) -> Array:
        """Shots that never bunch, however long the run of misses. The first favour the interior."""
        point = even_points(self._count, self.size, self._shift)
        return _drawn_in(point) if self._count < 100 else point

    def _is_surveying(self) -> bool:
        hits = self._table[: self._count, -1]
        due = self._binary and self._count % 2 and self._count - hits.argmax() < _SURVEYING
        return bool(due and hits[-_LATELY:].sum() <= _SCARCE)

    def _survey(self, aim: AimModel, context: Array) -> Array:
        """A point on a stretch of the ridge that has hardly been tried.

        The first hit is as likely on a low, broad stretch as on the best one. Its few hits cannot
        show that the ridge is higher elsewhere, so the most informative shots would stay there.
        """
        points = _drawn_in(even_points(16 * self._count + np.arange(32.0), self.size, self._shift))
        rows = with_contexts(points[None], context[None])
        rows[:, : self.size] = points = aim.onto_ridges(rows, self.rng)
        gaps = cdist(points, self._table[: self._count, : self.size], "sqeuclidean")
        tried = np.exp(-gaps / (2 * _CROWDING**2)).sum(axis=1)
        point: Array = points[
            (inwardness(points) * aim.predict(rows) ** 0.5 / (1 + tried)).argmax()
        ]
        return point

    def _scheduled(self, context: Array) -> Array:
        since = self._count - _THESIS_OPENING
        if since < 0 or since % 6 == 5 or self._score() is None:
            return self.rng.uniform(-1, 1, self.size)
        noise = 0.1 / np.sqrt(1 + since / 10) * self.rng.normal(size=self.size)
        point: Array = self._best_points(context[None])[0] + noise
        return point

    def _good_points(self) -> Array:
        """Where the latest good shots were aimed."""
        table = self._table[: self._count]
        if not self._binary or table[-_RECENT:, -1].any():
            table = table[-_RECENT:]
        good = table[:, -1] > 0 if self._seeks_success else np.zeros(len(table), dtype=bool)
        if not self._binary:
            good |= table[:, -2] >= np.quantile(table[:, -2], 0.7)
        points: Array = table[good if good.any() else ~good][-200:, : self.size]
        return points

    def _candidates(self) -> Array:
        shape = _CANDIDATES, self.size
        steps = self.rng.normal(size=shape) * np.exp(self.rng.uniform(-3.5, -0.5, shape))
        points: Array = self.rng.choice(self._good_points(), _CANDIDATES) + steps
        return points.clip(-1, 1)

    def _observe(self, transition: Transition) -> None:
        reward, success = transition.reward, transition.info.get("is_success")
        if self._binary:
            if reward not in (0, 1):
                raise ValueError(f"The task says that rewards are 1 or 0, but one is {reward:g}.")
            success = reward
        elif self._seeks_success and (success is None or reward > 0):
            self._seeks_success, self._aim, self._model = False, None, None
        row = [*self._to_point(transition.action), *transition.observation, reward, bool(success)]
        if self._count == len(self._table):
            self._table = np.vstack([self._table, np.empty_like(self._table)])
        self._table[self._count] = row
        self._count += 1
        self._judge(np.array([row[:-2]]), bool(success))
        if self._aims and self._seeks_success:
            self._update_aim()
        self._update_model()

    def _judge(self, row: Array, hit: bool) -> None:
        """Compare the two models' forecasts of a shot that neither has seen."""
        if self._aim is not None and self._model is not None:
            chances = np.clip([self._model.predict(row), self._aim.predict(row)], 0.02, 0.98)
            scores = np.log(chances if hit else 1 - chances)
            # A bounded deficit lets a model that began badly take over once it is the better.
            self._evidence = max(self._evidence + float(scores[0, 0] - scores[1, 0]), -2 * _LEAD)

    def _update_aim(self) -> None:
        table = self._table[: self._count]
        shots = Shots(table[:, :-2], table[:, -1], None if self._binary else -table[:, -2])
        # A copy takes the update, so that an interrupted one leaves nothing half done.
        aim = copy.copy(self._aim)
        opening = 3 * self.size
        if aim is None or not aim.suits(shots.inputs[-1:]):
            if not (shots.hits.any() if self._binary else self._count >= opening):
                return
            aim = AimModel.prior(shots, self.size, int(table[:, -2].argmax()), self.rng)
        elif not self._binary and self._count in np.ceil(opening * _FRESH_STARTS):
            best = int(aim.predict(shots.inputs).argmax())
            aim = AimModel.prior(shots, self.size, best, self.rng)
        if aim is not None:
            aim.update(shots, self.rng)
        self._aim, self._aims = aim, aim is not None

    def _update_model(self) -> None:
        """Refit as the shots grow by a share, which costs a constant for each."""
        table, leads = self._table[: self._count], self._aim is None or self._evidence > _LEAD
        growth = 1.4 if not leads else 1.05 if self._count < 200 else 1.2
        first = 3 * self.size if leads else _RIVAL_FROM
        if self.settings.exploration == "thesis":
            first = _THESIS_OPENING
        if self._count < (first if self._model is None else growth * self._fitted):
            return
        outcomes = table[:, -1 if self._seeks_success else -2]
        if np.ptp(outcomes) > 0:
            self._model = self._new_model().fit(table[:, :-2], outcomes)
            self._fitted = self._count

    def _new_model(self) -> OutcomeModel:
        if not self._seeks_success:
            return ExpectedReward(self.name)
        match self.settings.model or ("logistic" if self.name == "hyperbf" else "least_squares"):
            case "logistic":
                return LogisticHyperBF()
            case "least_squares":
                return WeightedSuccess(self.name)
        return SmoothedBins()

    def _score(self) -> Callable[[Array], Array] | None:
        """The prediction of whichever model leads."""
        if self._aim is not None and self._evidence <= _LEAD:
            return self._aim.predict
        return None if self._model is None else self._model.predict

    def _best_points(self, contexts: Array) -> Array:
        if (score := self._score()) is None:
            scored = self._count and (not self._binary or self._table[: self._count, -1].any())
            best = self._table[: self._count, -2].argmax() if scored else None
            point = np.zeros(self.size) if best is None else self._table[best, : self.size]
            return np.tile(point, (len(contexts), 1))
        # A search takes a millisecond, and a fixed target asks for the same one again and again.
        if self._searched[0] == (question := (self._count, contexts.tobytes())):
            return self._searched[1]
        good = self._good_points()
        starts = np.vstack(
            [good[:: -(len(good) // 48 + 1)], even_points(np.arange(32.0), self.size)]
        )
        self._searched = question, (points := maximise(score, starts, contexts))
        return points

    def to_data(self) -> Data:
        aim = self._aim and dataclasses.asdict(self._aim)
        contexts = aim and aim.pop("contexts")._asdict()
        return {
            **super().to_data(),
            "shots": self._table[: self._count],
            "seeks_success": self._seeks_success,
            "aim": aim,
            "contexts": contexts,
            "model": self._model and self._model.to_data(),
            "fitted": self._fitted,
            "evidence": self._evidence,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        self._count, self._table = len(data["shots"]), np.vstack([data["shots"], self._table])
        self._seeks_success, self._evidence = data["seeks_success"], data["evidence"]
        self._aim = data["aim"] and AimModel(**data["aim"], contexts=Scaling(**data["contexts"]))
        self._model = data["model"] and self._new_model().from_data(data["model"])
        self._fitted = data["fitted"]


def _drawn_in(points: Array) -> Array:
    """Even points in the box, moved so that they favour its interior."""
    inner: Array = 2 * np.sin(np.arcsin(points) / 3)
    return inner
