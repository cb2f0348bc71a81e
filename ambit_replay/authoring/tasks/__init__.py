"""Writing a drafted case's task, from how its tests fail before the fix."""
