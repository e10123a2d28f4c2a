import os

# Tests need no display, and run side by side on one thread each.
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ.setdefault("OMP_NUM_THREADS", "1")
