import os

# Tests need no display, and run side by side on one thread each.
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["SDL_NO_SIGNAL_HANDLERS"] = "1"  # Gymnasium's own environments start SDL too.
os.environ.setdefault("OMP_NUM_THREADS", "1")
