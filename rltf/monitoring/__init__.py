"""A run's statistics, and where they are written: the console, CSV files and TensorBoard."""

LOG_FILES = PROGRESS, EPISODES, EVALUATIONS = "progress.csv", "episodes.csv", "eval.csv"
