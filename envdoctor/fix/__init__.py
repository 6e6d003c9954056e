"""`envdoctor fix`: searches for the smallest change of packages, verifies it and applies it."""
