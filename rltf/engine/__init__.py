"""Runs a model in TensorFlow: tracing, XLA, and many updates in one call."""
