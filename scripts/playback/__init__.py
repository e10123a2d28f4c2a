"""Recording episodes, and playing them in a window or as video."""
