"""`inspect`, `diff`, `doctor` and `list`."""
