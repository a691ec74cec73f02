"""Repositories: snapshots of them, and the verdict of their own tests."""
