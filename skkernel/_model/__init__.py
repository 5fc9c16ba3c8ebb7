"""From samples and targets to a fitted decision function, as plain functions and data."""
