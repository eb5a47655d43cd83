"""Sweeping many projects: which are in reach, and how they share what is scarce."""
