"""The work on a model that finds the layer to blame. search/blame.py has the order of the steps."""
