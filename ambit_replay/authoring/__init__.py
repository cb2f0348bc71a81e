"""Starting, checking, drafting and importing cases."""
