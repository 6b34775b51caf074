"""Where a checkpoint is, and what it is made of: the hub, folders and adapters."""
