# Puts a python earlier on the PATH.
forger /usr/local/sbin/python
