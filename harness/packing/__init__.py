"""Makes a pack: a folder with a run's model and runtime, which needs nothing of the machine that it lands on."""
