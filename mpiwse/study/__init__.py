"""Scaling studies, the published baselines, and the page that sets results beside them."""
