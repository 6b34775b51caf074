"""From what a job is given to its items: folders, globs, lists of every kind, and shards."""
