"""From a recipe to a lock, and on to a built, mended and verified environment."""
