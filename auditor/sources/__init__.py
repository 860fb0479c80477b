"""One module for each format of evidence. Each turns raw text into claims."""
