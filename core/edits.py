"""What an agent plugin may call to read the edits in a reply's text."""

from passgate.verify.edits import apply

__all__ = ["apply"]
