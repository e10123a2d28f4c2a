"""The command line, and the experiments that it runs."""
