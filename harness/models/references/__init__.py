"""What a model should answer, worked out without the framework that is measured."""
