"""Joins a front end, an engine and the store into a run."""
