"""The last stage: rows, sorted mboxes and clues."""
