"""The process that mounts each job's files and starts bubblewrap on them.

Mounting needs a user namespace, which a program with threads cannot enter, so this runs apart from the
runner. To start quickly it imports only the standard library, and its own modules by relative name.
"""
