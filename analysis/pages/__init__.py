"""The pages under /ui. `site.py` lists them, and `page_types.py` has what each is made of."""
