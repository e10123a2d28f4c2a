"""The upgrade from format 1 to format 2. It reads and writes plain data, and imports no agent.

Format 1 had one agent for described arms and another for any other environment. Both become the
learner. An arm's model and plans are carried over. The other agent's models were of another kind,
so the learner fits its own to the same steps.
"""

from typing import Any

import numpy as np

from motorlearn.agents.storage.rigid_body_1 import upgrade_rigid_body
from motorlearn.agents.storage.stored import Stored
from motorlearn.arrays import Array, Data

_PLANNING = ("hyperbf", "lwr", "lagrangian", "oracle")


def upgrade(content: str, data: Data) -> Data:
    data = dict(_with_fitted_models(data))
    if content == "model":
        return _fitted_model(data)
    if content != "agent":
        return data
    data = {"encoding": {}} | data
    if data["name"] not in _PLANNING or data["world"]["kind"] not in ("arm", "general"):
        return data
    old, settings = data["learned"], data["settings"]
    learned = {key: old[key] for key in ("trials", "rng", "predict_rng")}
    learned |= {"time_limit": 0, "disturbed": False, "wraps": None, "charge": None, "model": None}
    learned |= {"compute_reward": False, "promises": [], "cache": {}, "trust": 1.0, "changed": None}
    learned["limits"] = None
    if data["world"]["kind"] == "arm":
        learned |= _arm(old, data["world"], data["name"], settings)
    else:
        learned |= _general(old)
    if data["name"] == "lagrangian" and settings["regressor"] is not None:
        data["name"] = "hyperbf"  # It had no rigid body, and so was the same agent.
    return data | {"learned": learned}


def _with_fitted_models(value: Any) -> Any:
    """An environment's options may hold a fitted model."""
    if isinstance(value, Stored) and value.kind == "FittedModel":
        return Stored(value.kind, _fitted_model(value.data))
    if isinstance(value, dict):
        return {key: _with_fitted_models(item) for key, item in value.items()}
    return value


def _fitted_model(data: Data) -> Data:
    rigid = data["name"] == "lagrangian"
    joints = range(len(data["columns"]["angles"]))
    # Its torques were taken as they were logged, whatever the header said.
    columns = {"passive": tuple(j for j in joints if j not in data["driven"]), "torque_unit": "Nm"}
    return data | {
        "learned": _motion(data["learned"], rigid, data["driven"]),
        "columns": data["columns"] | columns,
        "arm": None,
        "timing": (0.0, 0.0, 0.0),
        "geometry": None,
    }


def _motion(data: Data, rigid: bool, driven: tuple[int, ...]) -> Data:
    if (regressor := data["regressor"]) is None or "estimator" in regressor:
        return data
    if not rigid:
        return {"regressor": _network(regressor)}
    body = upgrade_rigid_body(regressor, driven)
    return {"regressor": body | {"network": body["network"] and _network(body["network"])}}


def _network(data: Data) -> Data:
    """A layer now names the columns that it reads. The next fit finds new hyperparameters."""
    layers = [
        layer
        | {"columns": np.arange(2 * len(layer["metric"])), "metric": np.tile(layer["metric"], 2)}
        for layer in data["layers"]
    ]
    return data | {"layers": layers, "hyperparameters": None}


def _arm(old: Data, world: Data, name: str, settings: Data) -> Data:
    task, intent = world["task"], old["intent"]
    meanings, limits = np.array(task["observation"]), np.array(task["torque_limits"])
    joints = int(np.sum(meanings == "speed"))
    context = intent["context"] if intent else np.zeros(np.sum(meanings == "context"))

    def observations(states: Array, torques: Array) -> Array:
        angles, speeds = states[:, :joints], states[:, joints : 2 * joints]
        parts = {"angle": angles, "cos": np.cos(angles), "sin": np.sin(angles), "speed": speeds}
        result = np.zeros((len(states), len(meanings)))
        for meaning, values in (parts | {"torque": torques, "context": context}).items():
            if meaning in meanings:
                result[:, meanings == meaning] = values
        return result

    def nominal(plan: Data | None) -> Data | None:
        return plan and {"plan": plan, "context": context, "space": None}

    # Each torque stands as its own previous one, which no change of torque then keeps.
    none = np.empty((0, 2 * joints))
    states, torques, after = old.get("transitions", (none, none[:, : len(limits)], none))
    actions = 0 * torques if task["torque_rate"] else torques / limits
    begins = np.append(True, (states[1:] != after[:-1]).any(axis=1))[: len(states)]
    places = np.arange(len(states))
    episodes = {
        "before": observations(states, torques),
        "actions": actions,
        "after": observations(after, torques),
        "rewards": np.full(len(states), np.nan),
        "terminated": places < 0,
        "episode": begins.cumsum(),
        "step": places - np.maximum.accumulate(places * begins),
    }
    learned = {"episodes": episodes, "disturbed": old["disturbed"], "wraps": old["wraps"]}
    learned["starts"] = np.empty((0, len(meanings)))
    learned["cache"] = {"feedback": {"name": settings["feedback"], "data": old["feedback"]}}
    if intent:
        plan = intent["plan"]
        learned["starts"] = observations(plan["states"][:1], plan["states"][:1, 2 * joints :])
        learned["charge"] = {key: plan[key] for key in ("states", "controls")}
        learned["charge"] |= {"context": context, "cost": intent["described_cost"]}
        learned["cache"] |= {
            "nominal": nominal(plan),
            "best": nominal(old.get("best")),
            "next_plan": nominal(old.get("venture")),
        }
    if name != "oracle" and old["model"]["regressor"] is not None:
        rigid = name == "lagrangian" and settings["regressor"] is None
        learned["model"] = {"motion": _motion(old["model"], rigid, task["driven"])}
        learned["cache"] |= {"uncertainty": old["doubt"], "fruitless": old["fruitless"]}
        learned["cache"]["schedule"] = {"untuned": old["untuned"]}
    return learned


def _general(old: Data) -> Data:
    """Rows were thinned and unnumbered. A clock numbers them; or else a gap counts as one step."""
    before, middle, after = old["experience"]
    terminated = middle[:, -1] > 0
    first = (before[:, None] == old["starts"]).all(axis=2).any(axis=1)
    carries_on = np.append(False, (before[1:] == after[:-1]).all(axis=1))[: len(before)]
    goals = before[:, (before == after).all(axis=0)]
    new_goal = (goals != np.roll(goals, 1, axis=0)).any(axis=1)
    begins = ~carries_on & (first | new_goal | np.roll(terminated, 1))
    counts = np.cumsum(2 - carries_on)
    step = counts - np.maximum.accumulate(np.where(begins, counts, counts[:1]))
    if (model := old["model"]) and (deadline := model["deadline"]):
        layout = model["layout"]
        clock = before[
            :, layout["plain"][deadline["entry"] - len(layout["pairs"]) - len(layout["wrapped"])]
        ]
        ticks = clock / deadline["tick"]
        step = np.round(ticks - ticks.min()).astype(np.int64)
        begins = np.append(True, np.diff(step) <= 0)
    episodes = {
        "before": before,
        "actions": middle[:, :-2],
        "after": after,
        "rewards": middle[:, -2],
        "terminated": terminated,
        "episode": begins.cumsum(),
        "step": step,
    }
    return {"episodes": episodes, "starts": old["starts"], "time_limit": old["time_limit"]}
