"""Agents for tasks of one action, such as a basketball shot (thesis 5.2 and 5.3)."""
