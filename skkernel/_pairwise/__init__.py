"""Statistics of two samples, expressions over them, and the loop that evaluates both."""
