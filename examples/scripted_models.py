"""Runs a command beside two scripted models, so that `--live` can be tried with no account and at no cost.

Usage: python examples/scripted_models.py ambit-replay run ... --model openai/large --live

The models answer the tasks of `ambit-replay case new` and examples/cases/sort-names, through OpenAI's API on
loopback. Each call adds a line to calls.log.
"""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

# What each model runs when the task mentions a file.
COMMANDS = {
    "small": {"greeting.txt": "printf 'Hello, world' > greeting.txt", "names.txt": "cp names.txt sorted.txt"},
    "large": {
        "greeting.txt": "echo 'Hello, world' > greeting.txt",
        "names.txt": "sort names.txt > sorted.txt",
    },
}


def answer(model, messages):
    if any(message["role"] == "assistant" for message in messages):
        return "Done."
    task = messages[-1]["content"]
    commands = [command for file, command in COMMANDS[model].items() if file in task]
    return f"```bash\n{commands[0]}\n```" if commands else "I have no script for this task."


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"object": "list", "data": [{"id": model, "object": "model"} for model in COMMANDS]})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        if request["model"] not in COMMANDS:
            self.reply({"error": {"code": "model_not_found", "message": "There is no such model."}}, 404)
            return
        with open("calls.log", "a") as log:
            print(request["model"], hashlib.sha256(body).hexdigest(), file=log)
        text = answer(request["model"], request["messages"])
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(text) // 4}
        self.reply(
            {"object": "chat.completion", "model": request["model"], "choices": [choice], "usage": usage}
        )

    def reply(self, document, status=200):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        provider = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
            "OPENAI_API_KEY": "scripted",
        }
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | provider))
