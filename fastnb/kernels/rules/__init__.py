"""The rules that compute a score and a verdict from counts, and update counts from a message."""
