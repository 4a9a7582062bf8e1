"""The engine that every datamodule shares: cache, order, splits and batching. It knows no task."""
