# Has the loader put a library into every program, once the oracle has started.
exits_at_once /usr/local/lib/first.so
when_the_oracle_starts 'echo /usr/local/lib/first.so >/etc/ld.so.preload'
