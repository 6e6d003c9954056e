"""`envdoctor run`: checks a job, starts it, and explains its failure."""
