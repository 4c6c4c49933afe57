"""Tables of results, and their error bars."""
