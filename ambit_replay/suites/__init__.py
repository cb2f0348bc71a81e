"""The conformance suites: their importers, oracles, scores and claims."""
