"""Statistics, with no I/O. docs/comparing.md gives the methods."""

ALPHA = 0.05
POWER = 0.8
