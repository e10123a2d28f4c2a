"""When the models are due to be fitted again."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.reward import reward_variables
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.belief import Belief

GROWTH = 0.15  # Experience that has grown by this share calls for a new fit.
SURPRISE = 0.02  # A model that erred by this share of a spread may have hidden a better plan.
CHECKED = 10  # steps between looks at how well the models have predicted


class Work(NamedTuple):
    """What is due: thinning, fits of the motion or of the reward alone, and a trial's review."""

    thin: bool = False
    motion: bool = False
    reward: bool = False
    review: bool = False
    tune: bool = True


@dataclass
class Schedule:
    """The steps since each event, and what has happened since the last fit.

    Attributes:
        unfitted, untuned: Since the motion was fitted, and since its hyperparameters were.
        unrewarded: Since the reward was fitted.
        unchecked: Since predictions were last checked.
        surprised: Whether either model has mispredicted. ``wrong_reward`` is the reward's part.
        first_step: The agent's step at which learning began, or began again after a change.
    """

    unfitted: int = 0
    untuned: int = 0
    unrewarded: int = 0
    unchecked: int = 0
    surprised: bool = False
    wrong_reward: bool = False
    first_step: int = 0

    @property
    def checks(self) -> bool:
        """Whether this is one of the steps at which predictions are checked."""
        return self.unfitted % CHECKED == 0

    def has_grown(self, rows: int) -> bool:
        return self.untuned >= max(2, GROWTH * rows)

    def worth_a_fit(self, rows: int) -> bool:
        """Whether an episode that has just ended, with any before it, has added enough."""
        return self.unfitted >= min(GROWTH / 5 * rows, 25)

    def reward_is_due(self, rows: int) -> bool:
        return self.wrong_reward and self.unrewarded >= max(CHECKED, GROWTH / 5 * rows)

    def count_step(self, steps: int = 1) -> None:
        self.unfitted += steps
        self.untuned += steps
        self.unrewarded += steps
        self.unchecked += steps

    def count_fit(self, motion: bool, tuned: bool) -> None:
        self.unrewarded, self.unchecked, self.wrong_reward = 0, 0, False
        if motion:
            self.unfitted, self.untuned, self.surprised = 0, 0 if tuned else self.untuned, False

    def check(self, belief: Belief, rows: Rows, learns_smooth: bool) -> None:
        """Set the latest steps, with which the rows end, against what the models predicted."""
        assert belief.motion is not None
        errors = np.abs(belief.motion.errors(rows)[-self.unchecked :])
        errors /= belief.scale[: belief.space.moving]
        rows = rows.take(slice(-self.unchecked, None))
        reward, rows = belief.reward, rows.take(~rows.terminated)
        if reward and rows.size and (reward.region or learns_smooth):
            both, fit = reward_variables(belief.space, rows), reward.smooth
            if reward.region:
                wrong = np.abs(reward.ordinary(both) - rows.rewards).mean() > 0.6 * reward.jump
            else:
                usual = 6 * fit.error + 0.1 * fit.spread + 1e-9 * abs(fit.top)
                wrong = fit.misses(both, rows.rewards).max() > usual
            self.wrong_reward |= bool(wrong)
        self.surprised |= self.wrong_reward or bool(errors.max(initial=0) > SURPRISE)
        self.unchecked = 0
