"""Edits that a model wrote in the text of its reply."""
