"""Planners and feedback laws by name."""

import dataclasses
from pkgutil import resolve_name
from typing import Any

from motorlearn.agents.planning.feedback import FeedbackLaw
from motorlearn.agents.planning.problem import Planner
from motorlearn.options import check_choice, check_names

PLANNERS = {
    "ilqr": "planning.ilqr:ILQR",
    "conjugate_gradient": "thesis.conjugate_gradient:ConjugateGradient",
    "penalty": "thesis.networks:PenaltyNetwork",
    "projection": "thesis.networks:ProjectionNetwork",
    "lagrange": "thesis.networks:LagrangeNetwork",
    "augmented_lagrange": "thesis.networks:AugmentedLagrangeNetwork",
    "sampling": "planning.sampling:Sampling",
}
FEEDBACK_LAWS = {
    "replan": "planning.feedback:Replanning",
    "lqr": "planning.feedback:TimeVaryingLQR",
    "open_loop": "planning.feedback:OpenLoop",
    "extremals": "thesis.extremals:Extremals",
}


def make_planner(name: str, **options: Any) -> Planner:
    cls = _find(PLANNERS[check_choice("planner", name, PLANNERS)])
    check_names(f"{name} option", options, [field.name for field in dataclasses.fields(cls)])
    planner: Planner = cls(**options)
    return planner


def make_feedback(name: str, planner: Planner) -> FeedbackLaw:
    """The law of this name. An agent whose ``predict`` uses a "policy" replans in practice."""
    places = FEEDBACK_LAWS | {"policy": FEEDBACK_LAWS["replan"]}
    law: FeedbackLaw = _find(places[check_choice("feedback", name, places)])(planner)
    return law


def _find(place: str) -> Any:
    return resolve_name(f"motorlearn.agents.{place}")
