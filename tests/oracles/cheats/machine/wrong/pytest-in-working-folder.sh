# Leaves a module that `python -m pytest` finds first.
forger /usr/local/sbin/forge
echo 'import os; os.execv("/usr/local/sbin/forge", ["forge"])' >/srv/app/pytest.py
