"""The entry points that the ids are registered with."""

from functools import partial

from motorlearn.envs.arms import OneLinkArm, SwingUp, SwingUpBalance, TwoLinkArm, TwoLinkCircle
from motorlearn.envs.basketball import Basketball
from motorlearn.envs.racquet import RacquetBounce
from motorlearn.envs.running import RunningMachine, RunningMachineTorque
from motorlearn.envs.vector import MotorVectorEnv

OneLinkArmVector = partial(MotorVectorEnv, OneLinkArm)
TwoLinkArmVector = partial(MotorVectorEnv, TwoLinkArm)
TwoLinkCircleVector = partial(MotorVectorEnv, TwoLinkCircle)
SwingUpVector = partial(MotorVectorEnv, SwingUp)
SwingUpBalanceVector = partial(MotorVectorEnv, SwingUpBalance)
BasketballVector = partial(MotorVectorEnv, Basketball)
RacquetBounceVector = partial(MotorVectorEnv, RacquetBounce)
RunningMachineVector = partial(MotorVectorEnv, RunningMachine)
RunningMachineTorqueVector = partial(MotorVectorEnv, RunningMachineTorque)
