"""What a script under `mpiwse exec` knows as `komorebi`: `mpiwse.commands`, with Komorebi's own meanings."""
