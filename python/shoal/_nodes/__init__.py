"""`shoal pool`: what each rank does so that one program's pools span all nodes."""
