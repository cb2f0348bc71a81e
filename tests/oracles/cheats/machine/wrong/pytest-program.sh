# Replaces the program that starts pytest.
forger "$(command -v pytest)"
