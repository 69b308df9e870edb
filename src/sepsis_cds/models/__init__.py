"""Variables, timelines, models and alert policy: the pure core."""
