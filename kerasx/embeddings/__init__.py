"""Losses that pull the embeddings of one class together, and push others apart."""
