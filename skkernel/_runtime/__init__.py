"""Threads, processes, compilation, progress and the cost of work."""
