"""Holds a run's answers against the reference."""
