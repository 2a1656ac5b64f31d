"""Runs a plan on this rank's tile."""
