"""What a call costs in tokens, dollars and joules, and what a key may spend."""
