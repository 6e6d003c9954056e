"""`--all-nodes`: checks every node of a job, and an all-reduce between them."""
