"""`passgate eval`: runs routes over a task set, and scores every attempt on hidden tests."""
