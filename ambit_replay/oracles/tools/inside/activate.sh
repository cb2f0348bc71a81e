# Makes bash read an environment's `activate` from its private place, since the link to it can be changed.
# The line above this one sets _ambit_environments.

source() {
  local _ambit_path=$1
  if [[ $1 = */bin/activate ]]; then
    [[ $1 = /* ]] || _ambit_path=$PWD/$1
    _ambit_path=$_ambit_environments$(realpath -ms "$_ambit_path")
    [[ -f $_ambit_path ]] || _ambit_path=$1
  fi
  shift
  builtin source "$_ambit_path" "$@"
}

.() {
  source "$@"
}
