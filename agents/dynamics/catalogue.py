"""Models of motion by name."""

from functools import partial

from motorlearn.agents.dynamics.gated import GatedHyperBF, Inputs
from motorlearn.agents.dynamics.motion import MotionModel, RateModel
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.models.plugged import PluggedRegressor
from motorlearn.agents.planning.dynamics import ACCELERATION, Form
from motorlearn.options import check_choice, check_count

RUNAWAY = 1000.0  # rad/s, at which an arm's speeds are clipped
MODELS = ("hyperbf", "lwr", "lagrangian")


def make_rate_model(
    name: str, inputs: Inputs, driven: tuple[int, ...] | None, nonlinear: bool = False
) -> RateModel:
    """An unfitted model of the kind ``name``. ``driven`` is the joint of each control, if known."""
    network = partial(GatedHyperBF, inputs, nonlinear)
    if check_choice("model", name, MODELS) == "lagrangian":
        return RigidBody(inputs.angles, inputs.sliders, inputs.controls, driven, network)
    return network() if name == "hyperbf" else PluggedRegressor(name)


def arm_inputs(joints: int, controls: int) -> Inputs:
    return Inputs(
        check_count("The number of joints", joints, 1, MAX_JOINTS), 0, joints, 0, controls
    )


def arm_form(joints: int, dt: float) -> Form:
    return Form(ACCELERATION, joints, dt=dt, speed_limit=RUNAWAY)


def make_arm_model(name: str, joints: int, driven: tuple[int, ...], dt: float) -> MotionModel:
    """An unfitted model of a chain of revolute joints, whose controls are torques."""
    return MotionModel(
        make_rate_model(name, arm_inputs(joints, len(driven)), tuple(driven)), arm_form(joints, dt)
    )
