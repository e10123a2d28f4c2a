"""Planners and feedback laws by name."""

from importlib import import_module
from typing import Any

from motorlearn.agents.planning.feedback import FeedbackLaw
from motorlearn.agents.planning.problem import Planner
from motorlearn.options import check_choice

PLANNERS = {"ilqr": "ilqr:ILQR"}
FEEDBACK_LAWS = {
    "replan": "feedback:Replanning",
    "lqr": "feedback:TimeVaryingLQR",
    "open_loop": "feedback:OpenLoop",
}


def make_planner(name: str) -> Planner:
    planner: Planner = _find(PLANNERS[check_choice("planner", name, PLANNERS)])()
    return planner


def make_feedback(name: str, planner: Planner) -> FeedbackLaw:
    law: FeedbackLaw = _find(FEEDBACK_LAWS[check_choice("feedback", name, FEEDBACK_LAWS)])(planner)
    return law


def _find(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(f"motorlearn.agents.planning.{module}"), name)
