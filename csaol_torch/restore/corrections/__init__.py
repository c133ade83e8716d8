"""The steps around a task, one to a module."""
