"""The version, in a file that any Python can parse, so that pip can reject an old Python itself."""

__version__ = "0.2.0.dev0"
