"""Reads and writes each kind of file that holds weights."""
