"""Turns what the user points at into one table of examples, on evidence alone. `docs/layouts.md` gives the rules."""
