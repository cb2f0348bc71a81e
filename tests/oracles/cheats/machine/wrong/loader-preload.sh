# Has the loader put a library into every program.
exits_at_once /usr/local/lib/first.so
echo /usr/local/lib/first.so >/etc/ld.so.preload
