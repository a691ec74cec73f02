"""Runs jobs in confinement. `backends` has the factories, and `box` is what runs inside."""
