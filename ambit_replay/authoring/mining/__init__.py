"""Mining a repository's history: a checked case for each commit that can make one."""
