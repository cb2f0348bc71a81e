"""The workspace that an oracle sees: the candidate's changes, less those that would steer the test runner."""
