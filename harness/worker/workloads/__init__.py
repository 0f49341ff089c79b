"""One module for each workload. Each has `run(session)`."""
