"""Saved files, and the upgrade from each format to the next."""
