"""One file for each revision, named `vN_…`."""
