"""Where things lie in the launcher's mount namespace."""

# Every Linux has this folder and no tree lies in it. Only the launcher sees it covered.
STAGE = "/sys"
STORE = f"{STAGE}/store"
ROOT = f"{STAGE}/root"
LOCKED_FOLDER = f"{STAGE}/locked"
EMPTY_FOLDER = f"{STAGE}/empty"
EMPTY_FILE = f"{STAGE}/nothing"
