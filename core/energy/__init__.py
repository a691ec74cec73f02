"""Turns sensors' readings into each call's joules. docs/cost.md gives the method."""
