"""History in the store: where its objects lie, and writing and reading them."""
