"""What a study does differently for a CSL program, which it knows only by its command and its report."""
