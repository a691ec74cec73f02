"""The pages under /ui. `site.py` lists them, and `frame.py` has what each is made of."""
