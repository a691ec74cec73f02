"""Who may use the proxy, for what, and how much."""
