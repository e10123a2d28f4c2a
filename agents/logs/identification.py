"""Fitting a rigid-body model to measured motion, through pushes, stiction and re-zeroed encoders.

Accelerations from measured angles are noisy, and a model's small steady errors hide in that noise.
So a fit to single steps is only the start, and the model is then fitted to its own predictions over
a fifth of a second, by Gauss–Newton.
"""

from functools import partial

import numpy as np

from motorlearn.agents.dynamics.catalogue import arm_form, arm_inputs
from motorlearn.agents.dynamics.gated import GatedHyperBF
from motorlearn.agents.dynamics.motion import MotionModel
from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.dynamics.rigid_chain import Chain
from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES
from motorlearn.agents.logs.cleaning import Windows, coasting_errors
from motorlearn.agents.logs.drive import Drive
from motorlearn.agents.logs.linearised import Linearised, inverse_precision
from motorlearn.agents.logs.plants import LearnedPlant, Plant
from motorlearn.agents.planning.dynamics import encode, evaluate
from motorlearn.arrays import Array, Indices

LEAST_WINDOWS = 12  # from one log, to find its encoders' zeros
_INDEPENDENT = 0.125  # Windows overlap, and errors last: each counts as this much of a measurement.


def rigid_model(
    joints: int, driven: tuple[int, ...], dt: float, network: bool = False
) -> tuple[RigidBody, MotionModel]:
    """Unfitted rigid links, and their steps. A ``network`` beside them could learn a push."""
    residual = partial(GatedHyperBF, arm_inputs(joints, len(driven))) if network else None
    # On real logs of a short arm, a sparse series predicts better than a chain.
    body = RigidBody(joints, 0, len(driven), driven, residual, series=True)
    return body, MotionModel(body, arm_form(joints, dt))


def moving(states: Array) -> Array:
    """From near 0 where a joint may be held by stiction, which no model has, to 1."""
    squares = states[..., states.shape[-1] // 2 :] ** 2
    slow = np.minimum(0.03 * squares.reshape(-1, squares.shape[-1]).mean(axis=0), 0.3**2) + 1e-12
    share: Array = ((squares + 0.01 * slow) / (squares + slow)).prod(axis=-1)
    return share


def trust(errors: Array, sizes: Array, weights: Array) -> Array:
    """From 1 for a usual error to near 0 for a push. Those small beside ``sizes`` are usual."""
    usual = 1.5 * np.quantile(np.abs(errors), 0.5, axis=0, weights=weights, method="inverted_cdf")
    scale = usual**2 + 0.02**2 * (sizes**2 + np.mean(sizes**2)) + 1e-24
    share: Array = 1 / (1 + (errors**2 / scale).mean(axis=1) / 6) ** 2
    return share


def step_errors(plant: Plant, states: Array, torques: Array, next_states: Array) -> Array:
    """The errors of speed after one step."""
    predicted = plant.simulate(states, torques[:, None])[:, 1]
    errors: Array = np.nan_to_num(predicted - next_states, nan=1e6)[:, states.shape[1] // 2 :]
    return errors


def trust_steps(plant: Plant, states: Array, torques: Array, next_states: Array) -> Array:
    """The trust in each of these steps, whose angles are the model's."""
    errors = step_errors(plant, states, torques, next_states)
    return trust(errors, (next_states - states)[:, errors.shape[1] :], moving(states))


def seems_in_degrees(
    states: Array, torques: Array, next_states: Array, driven: tuple[int, ...], dt: float
) -> bool:
    """Whether angles that seem to turn round and round fit a rigid body far better as degrees."""
    joints, misses = states.shape[1] // 2, []
    if np.ptp(states[:, :joints], axis=0).max() < 2 * np.pi:
        return False
    if joints > LONGEST_SERIES:  # Two fits would be slow, and few of a long arm's joints go round.
        return bool(np.median(np.ptp(states[:, :joints], axis=0)) > 4 * np.pi)
    for unit in (1.0, np.pi / 180):
        model = rigid_model(joints, driven, dt)[1]
        model.fit(unit * states, torques, unit * next_states, moving(states), tune=False)
        predicted = model.dynamics().simulate(unit * states, torques[:, None])[:, 1] / unit
        misses.append(np.median(np.abs(predicted - next_states)[:, joints:]))
    return bool(misses[1] < 0.5 * misses[0])


class Identification:
    """A rigid-body model, its drive, and how far each log's angles are from the model's."""

    def __init__(self, joints: int, logs: int, driven: tuple[int, ...], dt: float) -> None:
        self.joints = joints
        self.body, self.model = rigid_model(self.joints, driven, dt)
        self.drive = Drive.ideal(driven)
        self.offsets = np.zeros((logs, self.joints))

    def start(self, states: Array, torques: Array, next_states: Array) -> Array:
        """Fit to these single steps, and return the weight that each has earned."""
        weights = base = moving(states)
        for _ in range(3):
            self.model.fit(states, torques, next_states, weights, tune=False)
            weights = base * trust_steps(self.plant, states, torques, next_states)
        return weights

    @property
    def plant(self) -> LearnedPlant:
        return LearnedPlant(self.model, self.drive)

    def refine(self, data: Windows, owners: Indices) -> None:
        """Fit to these windows of the logs. ``owners`` is the log that each is from."""
        self.data, self.owners = data, owners
        well_seen = np.flatnonzero(np.bincount(owners) >= LEAST_WINDOWS)
        self._shifted = well_seen if len(well_seen) > 1 else well_seen[:0]
        base = moving(self.data.states).mean(axis=1)
        sizes = coasting_errors(self.data, self.model.form.dt)
        self._assign(self._parameters())
        errors, path = self._predict()
        for _ in range(8):
            weights = base * trust(errors, sizes, base)
            whitener = np.sqrt(weights)[:, None, None] * _whitener(errors, weights, sizes)
            start, before = self._parameters(), (whitener @ errors[..., None]).ravel()
            slopes = (whitener @ self._slopes(path)).reshape(len(before), -1)
            target = self._sparse_fit(slopes, slopes @ start - before, start)
            for size in (1.0, 0.5, 0.2, 0.0):
                self._assign(start + size * (target - start))
                errors, path = self._predict()
                after = np.sum((whitener @ errors[..., None]) ** 2)
                if after < 1.5 * before @ before:  # Dropping terms costs some of the fit.
                    break
            if not size or abs(after / (before @ before) - 1) < 0.003:
                break

    def linearised(
        self, states: Array, torques: Array, next_states: Array, weights: Array, independent: float
    ) -> Linearised:
        """Steps' accelerations, which hold as much as ``independent`` measurements would.

        Dropped terms count too: where torque follows the motion, dropping one settles on a model
        that fits these logs alone.
        """
        middle = (states + next_states) / 2
        inputs = encode(np.hstack([middle, self.drive.deliver(middle, torques)]), self.joints)
        usual, effects = self._effects(inputs)
        errors = step_errors(self.plant, states, torques, next_states) / self.model.form.dt
        shares = weights / weights.sum()
        whitener = np.sqrt(independent * shares)[:, None, None] * _whitener(errors, shares, usual)
        by_losses = 0.1 * effects * self.drive.drag(middle, torques)[:, None]
        by_weights = self.body.links.slopes(inputs) * self._weight_sizes(inputs)
        design = whitener @ np.concatenate([by_weights, by_losses], axis=2)
        whitened = (whitener @ errors[..., None])[..., 0]
        return Linearised(whitened, design, whitener @ effects, np.zeros(design.shape[2]))

    def doubt(self, fit: Linearised, states: Array, torques: Array, next_states: Array) -> Array:
        """The standard error of each torque's effect on the accelerations, as a share of it."""
        middle = (states + next_states) / 2
        inputs = encode(np.hstack([middle, self.drive.deliver(middle, torques)]), self.joints)
        sizes, links = self._weight_sizes(inputs), self.body.links
        covariance = fit.covariance()[: len(sizes), : len(sizes)] * np.outer(sizes, sizes)
        few = inputs[:: max(len(inputs) // 100, 1)]
        nudges = np.eye(inputs.shape[1])[3 * self.joints :]
        changes = np.array([links.slopes(few + nudge) - links.slopes(few) for nudge in nudges])
        variances = np.abs((changes @ covariance * changes).sum(axis=(2, 3)))
        effects = (self._effects(few)[1] ** 2).sum(axis=1)
        doubts: Array = np.median(np.sqrt(variances.T / effects), axis=0)
        return np.nan_to_num(doubts, nan=np.inf)

    def _effects(self, inputs: Array) -> tuple[Array, Array]:
        """The accelerations, and what a unit of each torque adds to them."""
        kernel, n = self.body.kernel(), self.joints
        usual, nudges = evaluate(kernel, inputs, n), np.eye(inputs.shape[1])[3 * n :]
        return usual, np.stack([evaluate(kernel, inputs + e, n) - usual for e in nudges], 2)

    def _weight_sizes(self, inputs: Array) -> Array:
        """Beforehand, any one term could account for all of the torque."""
        usual = evaluate(self.body.kernel(), inputs, self.joints)
        squares = np.mean(self.body.links.design(inputs, usual) ** 2, axis=(0, 1))
        sizes = np.mean(inputs[:, 3 * self.joints :] ** 2) / (squares + 1e-6 * squares.mean())
        return np.asarray(np.sqrt(sizes + 9 * self.body.links.weights**2))

    def corrected(self, states: Array, owners: Indices) -> Array:
        """States of these logs, with their angles as the model has them."""
        shifts: Array = np.hstack([self.offsets, 0 * self.offsets])[owners]
        return states + shifts

    def _parameters(self) -> Array:
        parts = self.body.links.weights, self.drive.losses, self.offsets[self._shifted].ravel()
        return np.concatenate(parts)

    def _assign(self, parameters: Array) -> None:
        ends = np.cumsum([len(self.body.links.weights), len(self.drive.losses)])
        weights, losses, offsets = np.split(parameters, ends)
        self.body.links.weights = np.where(
            self.body.links.is_friction, np.maximum(weights, 0), weights
        )
        self.drive = self.drive._replace(losses=np.clip(losses, 0, 0.5))
        self.offsets[self._shifted] = offsets.reshape(-1, self.joints)

    def _predict(self) -> tuple[Array, Array]:
        """The errors of angle at the windows' ends, and the predicted states."""
        first, last = (self.corrected(self.data.states[:, k], self.owners) for k in (0, -1))
        path = self.drive.simulate(self.model.dynamics(), first, self.data.torques)
        errors = np.nan_to_num(path[:, -1] - last, nan=1e3)[:, : self.joints]
        return np.clip(errors, -1e3, 1e3), np.nan_to_num(path)

    def _slopes(self, path: Array) -> Array:
        """The errors' derivatives by the parameters, by the adjoint, (windows, joints, all)."""
        n, dt, count = self.joints, self.model.form.dt, len(path)
        dynamics, adjoint = self.model.dynamics(), np.tile(np.eye(n, 2 * n), (count, 1, 1))
        by_weights = np.zeros((count, n, len(self.body.links.weights)))
        by_losses = np.zeros((count, n, len(self.drive.losses)))
        for k in reversed(range(self.data.torques.shape[1])):
            states, logged = path[:, k], self.data.torques[:, k]
            torques = self.drive.deliver(states, logged)
            inputs = encode(np.hstack([(states + path[:, k + 1]) / 2, torques]), n)
            by_weights += (
                dt * (dt / 2 * adjoint[..., :n] + adjoint[..., n:]) @ self.body.links.slopes(inputs)
            )
            through = np.clip(
                np.nan_to_num(adjoint @ dynamics.linearise(states, torques)), -1e6, 1e6
            )
            adjoint = through[..., : 2 * n]
            by_losses -= through[..., 2 * n :] * self.drive.drag(states, logged)[:, None]
        own = (self.owners[:, None] == self._shifted)[:, None, :, None].astype(float)
        if isinstance(self.body.links, Chain):  # Its prior would leave a shared offset to the logs.
            own -= own.sum(axis=2, keepdims=True) / max(len(self._shifted), 1)
        by_offsets = (own * (adjoint[..., :n] - np.eye(n))[:, :, None]).reshape(count, n, -1)
        return np.concatenate([by_weights, by_losses, by_offsets], axis=2)

    def _sparse_fit(self, design: Array, targets: Array, start: Array) -> Array:
        """Linear weights, each with a prior variance that MacKay's rule shrinks to 0 if it can.

        The series holds every term that any chain could need, and one arm needs few. Offsets have
        the variance that they show between logs, so what all logs share goes to the model.
        """
        gram, moments = _INDEPENDENT * design.T @ design, _INDEPENDENT * design.T @ targets
        first = len(self.body.links.weights) + len(self.drive.losses)
        unit = 1 / (gram.diagonal() + 1e-12 * gram.diagonal().max() + 1e-100)
        variances, mean = start**2 + 10 * unit, np.zeros(len(start))
        variances[len(self.body.links.weights) : first] = 0.1**2
        variances[first:] = 0.03**2
        friction = np.arange(len(start)) < first
        friction[: len(self.body.links.weights)] = self.body.links.is_friction
        for round_ in range(30):
            if isinstance(self.body.links, Chain):  # It has no terms to spare.
                variances[: len(self.body.links.weights)] = (
                    1e4 * unit[: len(self.body.links.weights)]
                )
            live = variances > 0
            prior = np.sqrt(variances[live])
            inverse = inverse_precision(gram[np.ix_(live, live)] * np.outer(prior, prior))
            mean[:], determined = 0, np.zeros(len(start))
            mean[live] = prior * (inverse @ (prior * moments[live]))
            determined[live] = 1 - inverse.diagonal()
            # In the end a term other than friction must stand two standard errors from 0.
            needed = np.where(friction, 1e-3, np.clip((round_ - 15) / 12, 1e-3, 0.75))
            variances = np.where(determined > needed, mean**2 / np.maximum(determined, 1e-3), 0)
            if round_ >= 5:  # Friction never adds energy.
                variances[friction & (mean < 0)] = 0
            if len(self._shifted):
                between = mean[first:].reshape(-1, self.joints).var(axis=0, ddof=1)
                variances[first:] = np.tile(np.minimum(between, 0.1**2), len(self._shifted))
        return mean


def _whitener(errors: Array, weights: Array, sizes: Array) -> Array:
    """The matrix that gives the joints' errors unit variance and no correlation, within reason."""
    covariance = (errors.T * weights) @ errors / weights.sum()
    floor = 0.05 * covariance.trace() + 1e-8 * np.mean(sizes**2) + 1e-20
    whitener: Array = np.linalg.inv(
        np.linalg.cholesky(covariance + floor * np.eye(len(covariance)))
    )
    return whitener
