"""Finds the tests in a prompt and the code in a reply, and runs one against the other."""
