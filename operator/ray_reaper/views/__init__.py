"""Pure functions that say what a sweep found and did."""
