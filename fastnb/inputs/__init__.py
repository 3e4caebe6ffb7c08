"""Convert messages, mailboxes, accounts, columns and data files to chunks for the kernels."""
