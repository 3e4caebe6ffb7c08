"""A model in one SQLite file. docs/model-format.md describes the format.

`format` defines the format, and `migrations` reads earlier versions. `file_store` is the store. It
reads and writes `tables` inside `transactions`, and stores a change through `commit`. `saving`
writes a whole model.
"""
