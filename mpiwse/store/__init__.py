"""Files: fields and results in HDF5."""
