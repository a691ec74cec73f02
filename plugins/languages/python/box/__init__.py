"""The Python runner. It runs in the box, on the image's own python3, and imports nothing else of ours.

The tests run in the judge and the candidate in a child process, with a bridge between them. Start at runner.py.
"""
