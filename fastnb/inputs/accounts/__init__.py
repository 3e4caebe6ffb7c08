"""Read a mail account and label its messages as ham or spam by their mail folders."""
