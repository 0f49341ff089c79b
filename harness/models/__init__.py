"""Models, their weights and examples, and the checks of their answers."""
