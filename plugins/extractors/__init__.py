"""The built-in ways to find code in text."""
