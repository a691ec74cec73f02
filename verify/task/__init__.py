"""Follows an agent's task over its many requests, and tests its claim to have finished. Start at `verifier.py`."""
