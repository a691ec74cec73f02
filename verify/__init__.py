"""Decides whether a reply is right: by tests in the prompt, or by those of the repository that an agent works in."""
