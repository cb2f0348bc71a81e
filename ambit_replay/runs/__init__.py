"""Planning, executing, judging, verifying and replaying."""
