"""Harbor tasks as case folders."""
