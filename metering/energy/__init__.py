"""Turns sensors' readings into each call's joules. docs/explanation/cost-and-energy.md gives the method."""
