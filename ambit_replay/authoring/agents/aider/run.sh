# Starts aider, unattended, on the case's task.
set -eu

# aider finds files through git, so a workspace with no repository gets one for the length of the run.
git config --global user.name aider
git config --global user.email aider@localhost
by_products=".aider.tags.cache.*"
if [ ! -e .git ]; then
    by_products="$by_products .git"
    git init --quiet
    git add --all
    git commit --quiet --allow-empty --message "The base state"
fi
trap 'rm -rf $by_products' EXIT

# With a fresh list of models in its cache, it does not try to download one.
mkdir -p "$HOME/.aider/caches"
cat /opt/candidate/lib/python3.12/site-packages/litellm/model_prices_and_context_window_backup.json \
    >"$HOME/.aider/caches/model_prices_and_context_window.json"

# The case's PYTHONPATH could replace the agent's libraries. The seed fixes the order of the files in a prompt.
env -u PYTHONPATH -u PYTHONHOME PYTHONHASHSEED=0 /opt/candidate/bin/python -s -P /opt/candidate/bin/aider \
    --model "$AMBIT_MODEL" --weak-model "$AMBIT_MODEL" --editor-model "$AMBIT_MODEL" \
    --message-file /input/task.md --yes-always --no-pretty --no-fancy-input \
    --no-auto-commits --no-dirty-commits --no-gitignore \
    --chat-history-file "$HOME/chat.md" --input-history-file "$HOME/input" \
    --no-check-update --no-show-release-notes --no-show-model-warnings --no-analytics --no-detect-urls </dev/null
