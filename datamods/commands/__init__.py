"""The command line, and everything that knows Hydra."""
