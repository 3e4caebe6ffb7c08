"""The kernel language: the `kernel` decorator, spans, structures and intrinsics."""
