"""Metrics, spans and logs. The engine reports to `hub.py`."""
