"""The datamodules."""
