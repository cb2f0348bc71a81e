"""The kinds of oracle that `case.toml` can name, apart from those of the conformance suites."""
