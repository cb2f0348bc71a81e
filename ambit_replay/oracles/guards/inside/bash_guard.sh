# Reports an exit with 0 from a file of the answer's that the oracle's bash script has sourced.
# The lines above this one set _ambit_port, _ambit_command and _ambit_changed. Each bash reads it through BASH_ENV.

_ambit_is_changed() {
  local path
  for path in "${_ambit_changed[@]}"; do
    [[ $1 -ef $path ]] && return 0
  done
  return 1
}

# Takes the exit status and the file that gave it.
_ambit_note_exit() {
  [[ $1 = 0 && $BASHPID = "$$" ]] && _ambit_is_changed "$2" || return 0
  local LC_ALL=C subject="the oracle's script" channel
  exec {channel}<>"/dev/tcp/127.0.0.1/$_ambit_port" || return 0
  printf '%d\nsign\0ends-early\0%s\0%s' "$((17 + ${#subject} + ${#2}))" "$subject" "$2" >&"$channel"
  read -r -u "$channel" || return 0
}

# A script that the oracle merely runs may exit as it likes.
_ambit_is_oracles() {
  local word
  _ambit_is_changed "$0" && return 1
  for word in "${_ambit_command[@]}"; do
    [[ $0 = /oracle/* || ($0 -ef $word && -z ${BASH_EXECUTION_STRING-}) || ${BASH_EXECUTION_STRING-/} = "$word" ]] && return 0
  done
  return 1
}

# The trap sees `builtin exit`, and the function outlasts a script that sets a trap of its own.
if _ambit_is_oracles; then
  trap '_ambit_note_exit "$?" "${BASH_SOURCE[0]-}"' EXIT
  exit() {
    local status=${1-$?}
    _ambit_note_exit "$status" "${BASH_SOURCE[1]-}"
    builtin exit "$status"
  }
fi
