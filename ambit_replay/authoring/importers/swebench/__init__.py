"""SWE-bench instances as case folders, and predictions as a candidate."""
