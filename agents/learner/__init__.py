"""The model-based learner behind hyperbf, lwr, lagrangian and oracle."""
