"""Research files as timelines."""
