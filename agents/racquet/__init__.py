"""The agent for bouncing a ball on a racquet (thesis 5.4)."""
