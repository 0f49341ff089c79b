"""From what the loaders would do to findings, one for each cause."""
