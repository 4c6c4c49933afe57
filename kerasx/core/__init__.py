"""What every subject builds on: options, checks, the readers of labels, and the base classes."""
