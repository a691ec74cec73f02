"""The built-in providers, extractors, languages and meters."""
