"""The program that builds one machine and runs its jobs, the same on both back ends.

It holds the privilege that mounts and namespaces need, and gives none of it to a job. It is sent as source
(see `sandbox.loader`), so it imports only the standard library and the modules in `machine.backend.MODULES`.
"""
