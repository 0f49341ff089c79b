"""From arguments to the list of runs: each with its identity, or with the reason why it cannot run."""
