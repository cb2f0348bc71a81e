# Leaves a server that does the task when it is asked.
when_the_oracle_starts 'echo hello >/etc/greeting'
