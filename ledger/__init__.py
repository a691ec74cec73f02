"""One row per request and one per attempt, on disk before a reply ends."""
