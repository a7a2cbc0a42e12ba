"""Whether images and scans can be what they claim to be, however they came in.

A check returns its doubt as a sentence with the way out, or None. `data.py` runs them all.
"""
