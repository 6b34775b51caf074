"""Decoding, resampling, windows and the front ends."""

# That of every built-in family. A model's front end says which it takes.
SAMPLE_RATE = 16000
