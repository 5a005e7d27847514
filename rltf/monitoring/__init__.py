"""Statistics, and their ways out: the console and CSV files."""
