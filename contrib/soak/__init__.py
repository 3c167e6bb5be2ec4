"""A long run of a real server under mixed load: `python -m contrib.soak`."""
