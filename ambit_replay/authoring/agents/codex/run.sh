# Starts the Codex CLI, unattended, on the case's task.
set -eu

mkdir -p "$HOME/.codex"
cat >"$HOME/.codex/config.toml" <<END
model_provider = "gateway"
# The gateway refuses a provider's own search.
web_search = "disabled"
# A login shell could replace the case's PATH.
allow_login_shell = false

[features]
# That tool answers on a timer, so on a slower machine a replay could go on before a command has ended.
unified_exec = false

[analytics]
enabled = false

[model_providers.gateway]
name = "gateway"
base_url = "$OPENAI_BASE_URL"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
END

# It is in a sandbox already, in which its own cannot start.
exec /opt/candidate/bin/codex exec --model "${AMBIT_MODEL#*/}" --sandbox danger-full-access \
    --skip-git-repo-check --output-last-message /output/answer.md - </input/task.md
