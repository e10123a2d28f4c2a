"""The papers' results. A module's ``EXPERIMENTS`` maps names to generators of findings."""
