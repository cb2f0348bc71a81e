"""The `expect` oracle, and the assertions on JSON that the conformance oracles share."""
