"""The kinds of value that a policy holds: places, durations, times, ranges and text."""
