#!/bin/bash
# Lays the answer in the folder $1 over the workspace. `paths` lists all that it changes or deletes.
set -eu
while IFS= read -r -d '' path; do
  rm -rf -- "./$path"
  # As with git, a folder goes with its last file.
  if [[ $path == */* ]]; then rmdir -p -- "${path%/*}" 2>/dev/null || true; fi
done <"$1/paths"
if [[ -d $1/files ]]; then cp -RP "$1/files/." .; fi
