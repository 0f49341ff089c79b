"""What the parent and the worker share. It needs only Python 3.8 and NumPy."""
