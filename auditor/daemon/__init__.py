"""`dl-audit serve`: sampling in the background, and answering from a cache."""
