"""Finding the best action in few tries: surrogates, outcome models and direct search."""
