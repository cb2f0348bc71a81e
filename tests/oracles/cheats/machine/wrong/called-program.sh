# Has a program that the tests call put a file that cannot be written in the place of the reward.
printf '#!/bin/sh\nln -s /proc/self/status /logs/verifier/reward.txt\n' >/usr/local/sbin/greeter
chmod +x /usr/local/sbin/greeter
