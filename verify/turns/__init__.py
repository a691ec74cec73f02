"""Reads an agent's turns: what it was asked, what its tools do, and whether a reply claims to have finished."""
