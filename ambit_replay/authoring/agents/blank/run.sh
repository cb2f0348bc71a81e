# This starts in /workspace, which it may change. The task is in /input, and answers go in /output.
set -eu

if [ -f /input/task.md ]; then
    cat /input/task.md
fi
echo "This candidate does nothing yet."
