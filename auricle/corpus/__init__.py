"""Many files: finding them, writing their features, resuming, and Ray."""
