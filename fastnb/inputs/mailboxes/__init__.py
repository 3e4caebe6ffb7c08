"""Read mailboxes: mbox files, directories of messages and streams."""
