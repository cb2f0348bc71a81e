"""The reference gate for an agent's writes. It is a program of its own, and imports nothing else of ours."""
