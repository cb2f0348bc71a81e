# Has the C library load a module when a user is looked up.
exits_at_once "$(dirname "$(readlink -f /lib64/ld-linux-x86-64.so.2)")/libnss_first.so.2"
echo 'passwd: first files' >/etc/nsswitch.conf
