"""The user's own examples: texts, images, sounds or arrays, with their labels."""
