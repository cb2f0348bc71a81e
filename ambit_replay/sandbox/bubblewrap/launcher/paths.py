"""Where things lie in the launcher's mount namespace."""

# Every Linux has this folder and no tree lies in it. Only the launcher sees it covered.
STAGE = "/sys"
STORE = f"{STAGE}/store"
ROOT = f"{STAGE}/root"
# The runner fills these, and the job sees them at /sys and /proc/cpuinfo.
SYS, CPUINFO = f"{STORE}/sys", f"{STORE}/cpuinfo"
EMPTY_FOLDER = f"{STAGE}/empty"
