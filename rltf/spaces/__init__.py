"""Describes observations and actions, as networks, memory and environments all need them."""
