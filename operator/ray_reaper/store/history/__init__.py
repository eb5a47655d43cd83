"""History in the store: the keys of its objects, and writing and reading them."""
