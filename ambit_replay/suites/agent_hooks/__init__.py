"""The oracle for agent-hooks hosts."""
