"""Find the start, the end and the stored state of each message in an mbox."""
