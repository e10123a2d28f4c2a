"""The agents that serve only the running machines."""
