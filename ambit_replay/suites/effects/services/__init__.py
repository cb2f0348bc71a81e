"""Services that any case may use: one that hands out requests, and one that serves a document."""
