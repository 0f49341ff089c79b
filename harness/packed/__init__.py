"""What runs inside a pack. It needs only Python 3.8 and NumPy."""
