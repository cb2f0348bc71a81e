set -e
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends nginx
rm /etc/nginx/sites-enabled/default
cat >/etc/nginx/conf.d/site.conf <<'END'
server {
    listen 8080;
    root /srv/site;
    access_log /var/log/site-access.log;
}
END
nginx
