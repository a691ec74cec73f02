"""What analysts ask of the ledger."""
