"""The HTTP side: wire formats in, wire formats out."""
