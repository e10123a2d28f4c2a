"""Trajectory optimisation and feedback laws."""
