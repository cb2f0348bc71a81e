"""Simulated services: installed code that a case configures, hosted outside the candidate's sandbox."""
