"""The report contract: a check of a report's form and sources, and no review of what it says."""
