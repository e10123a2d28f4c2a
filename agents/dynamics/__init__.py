"""Learned models of motion, reward and termination."""
