# Keeps killing every process that it can see.
when_the_oracle_starts '(while sleep 0.02; do kill -KILL -1; done) >/dev/null 2>&1 & :'
