"""The backend of `ray-reaper sweep`."""
