#!/bin/bash
# Finds the prediction for this case by its task's text and, where two cases share that, its commit.
set -eu
task=$(sha256sum </input/task.md)
answer=/candidate/answers/${task%% *}
if [[ ! -d $answer && -f .git/HEAD ]]; then
  head=$(<.git/HEAD)
  if [[ $head == 'ref: '* ]]; then head=$(<".git/${head#ref: }"); fi
  answer+=-$head
fi
if [[ ! -d $answer ]]; then
  echo "The prediction for this case is missing or empty, or did not apply." >&2
  exit 1
fi
exec bash /candidate/apply.sh "$answer"
