"""Changes to a file that are hard to notice."""

import os


def edit_unseen(path):
    """Change a file's first bytes, and keep its inode, size and times."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"wrong")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
