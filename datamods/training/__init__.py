"""The task-agnostic trainer."""
