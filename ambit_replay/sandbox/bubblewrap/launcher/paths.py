"""Where things lie in the launcher's mount namespace."""

# Every Linux has this folder and no tree lies in it. Only the launcher sees it covered.
STAGE = "/sys"
STORE = f"{STAGE}/store"
ROOT = f"{STAGE}/root"
EMPTY_FOLDER = f"{STAGE}/empty"
