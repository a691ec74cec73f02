"""passgate: a proxy that tests the code a model wrote."""
