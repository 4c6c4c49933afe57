"""Options, and the base classes of losses, metrics and layers."""
