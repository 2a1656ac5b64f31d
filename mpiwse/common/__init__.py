"""What every layer shares: errors, boxes, text files and units."""
