"""Pictures of a model's results, one kind a file."""
