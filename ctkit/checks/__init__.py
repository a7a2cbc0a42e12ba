"""Whether images and scans can be what they claim to be, however they came in.

A check returns a `Problem` or None. `data.py` runs them all, on every case.
"""
