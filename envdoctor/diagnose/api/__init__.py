"""How the libraries' names, keywords and version checks fit each other."""
