"""Benchmark suites. A module with a ``run(quick)`` generator of rows is a suite."""
