"""Runs in the tests' own Python, which may be as old as 3.7."""
