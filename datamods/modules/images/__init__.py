"""Plain classification of pictures."""
