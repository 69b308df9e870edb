"""Gradient-boosted trees over features of the last hours."""
