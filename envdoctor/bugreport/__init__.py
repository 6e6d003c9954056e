"""`envdoctor report`: a check and a failure, as Markdown for a bug report."""
