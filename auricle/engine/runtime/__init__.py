"""Weights and plans on a device, and what runs them."""
