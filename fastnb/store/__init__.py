"""Model storage, in memory or in one SQLite file. Each store has an atomic `apply_change`."""
