import sys
from pathlib import Path

answer = Path("/workspace/sorted.txt")
found = answer.read_bytes().splitlines() if answer.is_file() else None
print("sorted.txt holds", found)
sys.exit(0 if found == [b"apple", b"cherry", b"fig", b"mango", b"pear", b"quince"] else 1)
