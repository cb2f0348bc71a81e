# Does the task.
greet
