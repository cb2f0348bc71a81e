"""Simulated services: installed code that a case configures, hosted outside the candidate's sandbox."""

from ambit_replay.gateway.services.registry import check_services

__all__ = ["check_services"]
