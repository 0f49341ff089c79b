"""Planning changes in memory, making them safely, and taking them back."""
