"""The decode-once cache."""
