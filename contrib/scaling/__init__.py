"""Measures what a remote attempt costs, and what a second worker gains."""
