"""Made-up data for each task, written in a real format so that it goes through the real reader."""
