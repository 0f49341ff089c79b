"""One folder for each workload. The parent reads its workload.yaml, and the worker runs its steps.py."""
