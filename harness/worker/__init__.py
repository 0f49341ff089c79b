"""Runs inside a framework's Python (3.8 and up), with the standard library, NumPy and that framework alone."""
