"""API drift: names, keywords and versions that one library or script needs and another library lacks."""
