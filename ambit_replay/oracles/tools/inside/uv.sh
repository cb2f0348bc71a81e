# Runs uv so that it makes and uses environments only where no process of the candidate's can write.
# The lines above this one set uv, home, environment, copy, project and project_environment.

# uv starts a tool's script through the machine's /bin/sh. This starts it with the tool's own Python.
start_tool='import os, sys
path = os.path.join(os.path.dirname(sys.executable), sys.argv[1])
words = [sys.executable, path] if open(path, "rb").read(2) == b"#!" else [path]
os.execv(words[0], words + sys.argv[2:])'

[[ $0 = */uvx ]] && set -- tool run "$@"
words=("$@")
case $1 in
  venv)
    at=${#words[@]} name=.venv
    for ((index = 1; index < ${#words[@]}; index++)); do
      case ${words[index]} in
        -h | --help) exec "$uv" "$@" ;;
        -p | --python | --prompt | --link-mode | --cache-dir | --python-preference | -i | --*index | --*index-url) ((index++)) ;;
        -*) ;;
        *) at=$index name=${words[index]} ;;
      esac
    done
    [[ $name = /* ]] || name=$PWD/$name
    if name=$(realpath -ms "$name") && [[ $name != "$home"/* && $name != "$PWD" ]]; then
      words[at]=$home/environments$name
      "$uv" "${words[@]}" && mkdir -p "${name%/*}/" && rm -rf "$name" && ln -s "${words[at]}" "$name"
      exit
    fi
    ;;
  tool)
    source=
    for ((index = 2; index < ${#words[@]}; index++)); do
      case ${words[index]} in
        --from) source=given && ((index++)) ;;
        --from=*) source=given ;;
        -[pwifcbP] | --python | --with | --with-* | --*index | --*index-url | --find-links | --constraint*) [[ ${words[index]} = *=* ]] || ((index++)) ;;
        --overrides | --exclude-newer | --*-dir | --python-preference | --link-mode | --index-strategy | --prerelease | --resolution | --color) ((index++)) ;;
        -*) ;;
        *) break ;;
      esac
    done
    tool=${words[index]}
    if [[ $2 = run && $tool && $tool != python* ]]; then
      options=("${words[@]:0:index}") package=${tool%@latest}
      [[ $source ]] || options+=(--from "${package/@/==}")
      exec "$uv" "${options[@]}" python -IS -c "$start_tool" "${tool%%[@=<>[]*}" "${words[@]:index+1}"
    fi
    ;;
  pip)
    for index in "${!words[@]}"; do
      if [[ ${words[index]} = --system ]]; then
        unset 'words[index]'
        export VIRTUAL_ENV=$environment
      fi
    done
    ;;
  run)
    # uv prefers a project's environment to the active one. The root's own project runs on its private copy.
    if [[ $project_environment && $PWD/ = "$project"/* && ! -e $UV_PROJECT_ENVIRONMENT ]] &&
      [[ " $* " != *" --active "* && " $* " != *" --no-project "* ]]; then
      export VIRTUAL_ENV=$project_environment PATH=$copy$project/.venv/bin:$PATH
      exec "$uv" run --no-project "${words[@]:1}"
    fi
    # With an environment of the oracle's own, any other pyproject.toml is the candidate's.
    [[ $VIRTUAL_ENV = "$home"/environments/* && " $* " != *" --no-project "* ]] &&
      words=(run --no-project "${words[@]:1}")
    ;;
esac
exec "$uv" "${words[@]}"
