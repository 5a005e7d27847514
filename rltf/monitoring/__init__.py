"""Statistics, and their ways out: the console, CSV files and TensorBoard."""

LOG_FILES = PROGRESS, EPISODES, EVALUATIONS = "progress.csv", "episodes.csv", "eval.csv"
