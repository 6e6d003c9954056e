"""`envdoctor prologue`: the check as a scheduler's hook."""
