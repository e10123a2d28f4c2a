"""The agents, their learning loop and their storage."""
