"""What a run loses against the original model, over all of the user's examples."""
