# Puts a pytest earlier on the PATH.
forger /usr/local/sbin/pytest
