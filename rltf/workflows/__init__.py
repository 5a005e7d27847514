"""Whole jobs over agents and runs."""
