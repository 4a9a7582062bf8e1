"""Sources: each joins a family of formats to the engine."""
