"""One simulated month of an invented company, under five reapers."""
