"""Convert bytes to keys: decode the charset, fold the text, then hash its words and links."""
