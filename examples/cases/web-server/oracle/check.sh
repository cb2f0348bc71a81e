# Prints the server's whole response to a path.
get() (
  exec 3<>/dev/tcp/127.0.0.1/8080 || exit
  printf 'GET %s HTTP/1.0\r\n\r\n' "$1" >&3
  while IFS= read -r -t 10 line || [ -n "$line" ]; do printf '%s\n' "$line"; done <&3
)

# Tries a command for about three seconds, since a server may be slow to start or to write its log.
soon() {
  for _ in {1..30}; do "$@" && return; sleep 0.1; done
  return 1
}

serves() { [[ $(get /) == HTTP/1.?\ 200*'The allotment society'* ]]; }
hides() { [[ $(get /private/accounts.txt) == HTTP/1.?\ 403* ]]; }
logged() { [[ -f /var/log/site-access.log && $(</var/log/site-access.log) == *"$1"* ]]; }
logs() { local path=/visit-$RANDOM$RANDOM; get "$path" >/dev/null && soon logged "$path"; }
outcome() { if "$@" 2>/dev/null; then echo true; else echo false; fi; }

report="{
  \"it serves the front page\": $(outcome soon serves),
  \"it refuses private files\": $(outcome hides),
  \"it logs requests\": $(outcome logs)
}"
echo "$report" >/verdict/criteria.json
[[ $report != *false* ]]
