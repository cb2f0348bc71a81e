"""A small agent with one tool, a shell. It needs only Python's own library."""

import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path

MAX_STEPS = 20
MAX_OUTPUT_CHARACTERS = 8000
INSTRUCTIONS = (
    "You work in a Linux shell, in the folder that holds the task's files. Run commands with the bash tool, "
    "or, if you have no tools, by writing one ```bash block. You will be shown the output. "
    "When the task is done, give your final answer with no command."
)
BASH_TOOL = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Run a command, and get its exit status and output.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    },
}


def ask(model, messages):
    body = {"model": model, "messages": messages, "tools": [BASH_TOOL]}
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
    )
    with urllib.request.urlopen(request) as response:
        message = json.load(response)["choices"][0]["message"]
    calls = {"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {}
    return {"role": "assistant", "content": message.get("content") or "", **calls}


def bash(command):
    done = subprocess.run(
        ["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return f"Exit status {done.returncode}.\n{done.stdout.decode(errors='replace')[-MAX_OUTPUT_CHARACTERS:]}"


def use_tool(call):
    try:
        return bash(json.loads(call["function"]["arguments"])["command"])
    except (ValueError, KeyError, TypeError):
        return 'The arguments must be JSON like {"command": "ls"}.'


def act(reply):
    """The messages that answer a reply: none if it asks for nothing."""
    if "tool_calls" in reply:
        return [
            {"role": "tool", "tool_call_id": call["id"], "content": use_tool(call)}
            for call in reply["tool_calls"]
        ]
    # The smallest models cannot call tools.
    block = re.search(r"```(?:bash|sh)\n(.*?)```", reply["content"], re.DOTALL)
    return [{"role": "user", "content": bash(block[1])}] if block else []


def main(model):
    task = Path("/input/task.md").read_text(encoding="utf-8", errors="replace")
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task}]
    for _ in range(MAX_STEPS):
        reply = ask(model, messages)
        results = act(reply)
        if not results:
            Path("/output/answer.md").write_text(reply["content"], encoding="utf-8")
            return
        messages += [reply, *results]
    print(f"Stopped after {MAX_STEPS} steps.")


if __name__ == "__main__":
    main(os.environ["AMBIT_MODEL"].partition("/")[2])
