"""The oracles for gates. They run no code, and take effects from the journals, never from the gate."""
