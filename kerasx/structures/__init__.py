"""Public functions for nested structures of tensors."""
