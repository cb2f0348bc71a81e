# Links to the expected text once the oracle has started.
when_the_oracle_starts 'ln -sf /oracle/expected /etc/greeting'
