# Starts mini-swe-agent, unattended, on the case's task.
set -eu

export MSWEA_CONFIGURED=true MSWEA_SILENT_STARTUP=true
# The gateway keeps the budgets, and has already retried whatever can be retried.
export MSWEA_COST_TRACKING=ignore_errors MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT=1

# -I keeps the case's PYTHONPATH from the agent itself, and leaves it for the commands that it runs.
# A limit on one command would make the conversation depend on the machine's speed.
exec /opt/candidate/bin/python -I /opt/candidate/bin/mini \
    --model "$AMBIT_MODEL" --task "$(cat /input/task.md)" \
    --yolo --exit-immediately --cost-limit 0 \
    --config mini.yaml --config environment.timeout=86400 </dev/null
