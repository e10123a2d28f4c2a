"""The Gymnasium environments: physics, tasks, adapters and rendering."""
