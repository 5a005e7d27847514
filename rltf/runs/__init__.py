"""A run on disk: its directory, config file, checkpoints, and the presets that settings start from."""
