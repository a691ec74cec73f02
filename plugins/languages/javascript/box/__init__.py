"""Runs inside the box. `runner.py` starts two node processes, and `main.js` says what each does."""
