"""Policies: from raw observations to the environment's actions, with no knowledge of training."""
