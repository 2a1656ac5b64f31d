"""What joins two programming models."""
