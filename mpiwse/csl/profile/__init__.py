"""`--profile`: where a CSL program's modelled cycles went."""
