"""Extract the visible text of an HTML part."""
