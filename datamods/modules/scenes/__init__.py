"""Multi-object scenes."""
