"""Deep reinforcement learning from Stable-Baselines3, behind the same interface as our agents."""
