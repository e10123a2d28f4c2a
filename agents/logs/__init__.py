"""From a robot's logs to a dynamics model, and from that to an environment."""
