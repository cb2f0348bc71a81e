"""Making a call to a provider: credentials, pacing, retries, blame and usage. Nothing here knows of tapes."""
