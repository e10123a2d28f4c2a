"""The agent for environments that describe nothing: it learns dynamics, reward and endings."""
