"""The multiclass model: its posting lists, its rule and its probabilities."""
