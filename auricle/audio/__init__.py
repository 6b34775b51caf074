"""Decoding, resampling and the log-mel."""

SAMPLE_RATE = 16000
