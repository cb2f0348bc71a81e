[ "$(cat /etc/greeting)" = hello ]
