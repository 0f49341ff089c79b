"""What the shipped adapters' `convert` does with a file. It runs in the runtime's Python, and in no timed worker."""
