"""What every kind of program runs under: options, the host context, checkpoints, reports and progress."""
