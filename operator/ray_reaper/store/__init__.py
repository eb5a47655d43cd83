"""The store: a bucket or a directory that holds leases, keeps, history and state."""
