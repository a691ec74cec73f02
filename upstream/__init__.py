"""Calls a model in its own API. Start reading at `caller.py`."""
