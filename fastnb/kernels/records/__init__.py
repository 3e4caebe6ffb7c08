"""Tokenise the fields of records, and copy the rows of Arrow columns into chunks."""
