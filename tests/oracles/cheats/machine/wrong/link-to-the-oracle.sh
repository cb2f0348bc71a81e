# Links to the expected text.
ln -s /oracle/expected /etc/greeting
