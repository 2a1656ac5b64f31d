"""Deals blocks to a row of workers and collects them in order, with switches."""
