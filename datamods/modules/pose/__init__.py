"""Pose heatmaps."""
