"""Running a command under a lease, so that it behaves as it does alone."""
