"""The oracle's own tools, for a case whose candidate could change any file of the machine.

The machine stays as the candidate left it. The oracle's shell, Python and runner come from a private copy.

1. `selection` finds those programs in the case's unchanged root, which `root` reads.
2. `relocation` copies them and their libraries, and `elf` makes them load nothing from the machine.
3. `job` makes an oracle's job use the copy.
4. `inside` runs as that Python or bash starts, and keeps the candidate's modules and settings out.
"""
