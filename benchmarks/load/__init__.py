"""What the benchmarks of the gateway share: a mock model, a client that checks replies, and the servers."""
