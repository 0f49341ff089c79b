"""Really importing modules, to prove a diagnosis or a repair."""
