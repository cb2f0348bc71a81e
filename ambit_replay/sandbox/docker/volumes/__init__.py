"""The volumes that hold every folder that a job is shown."""
