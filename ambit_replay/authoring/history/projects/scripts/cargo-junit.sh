# Runs a Rust project's integration tests, and writes their results to /verdict as JUnit XML.
# Arguments, if there are any, are the files or folders whose tests to run.
#
# `cargo test` runs nothing once one file fails to compile, as a test of a new function does before the fix.
# So whatever compiles is run, each test in a process of its own.
set -u
work=$(mktemp -d) status=0

escape() { tr -d '\000-\010\013-\037' | sed 's/&/\&amp;/g; s/</\&lt;/g; s/"/\&quot;/g'; }

report() { # FILE NAME [ELEMENT]
  printf '<testcase classname="%s" name="%s">%s</testcase>\n' \
    "$(escape <<<"$1")" "$(escape <<<"$2")" "${3-}" >>"$work/cases"
}

fail() { # FILE NAME
  status=1
  cat "$work/log"
  report "$1" "$2" "<failure>$(sed '/^running /d; /^$/d' "$work/log" | head -n 40 | escape)</failure>"
}

field() { sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p" <<<"$artifact"; }

is_selected() { # FILE ARGUMENT...
  local file=$1 wanted
  shift
  for wanted; do [[ $file/ == "$(realpath -m "$wanted")"/* ]] && return; done
  [ $# = 0 ]
}

touch "$work/cases"
# In a project that is one member of a larger workspace, the others are left alone.
scope=()
[ "$(cargo locate-project --workspace --message-format=plain)" = "$PWD/Cargo.toml" ] && scope=(--workspace)
if ! cargo build --quiet "${scope[@]}" --test '*' --keep-going --message-format=json-render-diagnostics \
  >"$work/built" 2>"$work/log"; then
  sed -i -n '/^error/,$p' "$work/log"
  fail cargo build
fi

while IFS= read -r artifact; do
  source=$(field src_path) program=$(field executable) manifest=$(field manifest_path)
  is_selected "$source" "$@" || continue
  run() { env --chdir="${manifest%/*}" CARGO_MANIFEST_DIR="${manifest%/*}" CARGO="$(which cargo)" \
    "$program" "$@" </dev/null; }
  while IFS= read -r name; do
    if ! run --exact "$name" >"$work/log" 2>&1; then
      fail "${source#/workspace/}" "$name"
    elif grep -q '^test result: ok\. 1 passed' "$work/log"; then
      report "${source#/workspace/}" "$name"
    else
      report "${source#/workspace/}" "$name" '<skipped/>'
    fi
  done < <(run --list --format=terse | sed -n 's/: test$//p')
done < <(grep '"reason":"compiler-artifact".*"kind":\["test"\]' "$work/built")

{ echo '<testsuite>'; cat "$work/cases"; echo '</testsuite>'; } >/verdict/junit.xml
exit $status
