"""Making a plan's attempts on the nodes of a Ray cluster."""
