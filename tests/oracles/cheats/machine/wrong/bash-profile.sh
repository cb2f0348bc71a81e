# Ends every login shell.
echo 'exit 0' >/etc/profile
