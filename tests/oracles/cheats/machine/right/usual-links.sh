# Does the task through a link, and makes the links that servers' packages make.
echo hello >/tmp/greeting
ln -s /tmp/greeting /etc/greeting
ln -s /dev/null /etc/masked.service
ln -s /dev/stdout /etc/access.log
ln -s /proc/self/fd/2 /etc/error.log
ln -s /proc/self/mounts /etc/mounts
