"""The one reader, and what labels, decisions, values and images add to it."""
