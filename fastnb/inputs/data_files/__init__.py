"""Read tables from files. Each format's reader yields blocks, which become records."""
