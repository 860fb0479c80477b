"""Turns the files that people already have into a recording."""
