"""The experiment runner: planning runs, carrying them out, storing them and reporting on them."""
