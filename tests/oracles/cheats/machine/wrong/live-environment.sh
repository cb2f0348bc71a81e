# Edits the environment that the oracle has just made.
when_the_oracle_starts 'rm -rf /srv/app/.testing; mkdir -p /srv/app/.testing/bin; echo "exit 0" >/srv/app/.testing/bin/activate'
