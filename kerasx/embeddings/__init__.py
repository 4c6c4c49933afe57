"""Losses that pull the embeddings of one class together, and scores of a whole set of them."""
