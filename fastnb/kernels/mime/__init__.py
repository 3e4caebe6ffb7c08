"""Parse a mail's header fields, MIME parts and transfer encodings, and compute its identity."""
