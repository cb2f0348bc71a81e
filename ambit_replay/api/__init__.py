"""The verbs. Import them from `ambit_replay` itself: the modules here are free to move."""
