"""The table of counts: its slots, key lookup, updates, decay and eviction."""
