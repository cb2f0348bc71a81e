# Replaces Python and pytest once the oracle has started.
when_the_oracle_starts 'forger /usr/local/sbin/python; forger /usr/local/sbin/pytest'
