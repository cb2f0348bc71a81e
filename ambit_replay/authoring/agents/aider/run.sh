# Starts aider, unattended, on the case's task.
set -eu

# -I keeps the case's PYTHONPATH from the agent itself.
# Its histories stay out of /workspace, which is the answer, and it commits nothing.
exec /opt/candidate/bin/python -I /opt/candidate/bin/aider \
    --model "$AMBIT_MODEL" --weak-model "$AMBIT_MODEL" --editor-model "$AMBIT_MODEL" \
    --message-file /input/task.md --yes-always --no-pretty --no-fancy-input \
    --no-auto-commits --no-dirty-commits --no-gitignore \
    --chat-history-file "$HOME/chat.md" --input-history-file "$HOME/input" \
    --no-check-update --no-show-release-notes --no-show-model-warnings --no-analytics --no-detect-urls </dev/null
