"""Candidates that call a model with nothing but Python's own library."""

import textwrap

import zstandard

from tests.support.cases import write_candidate

_ASK = """
import json, os, sys, time, urllib.error, urllib.request

def ask(prompt, path="/chat/completions", **more):
    body = {"model": "small", "messages": [{"role": "user", "content": prompt}], "max_tokens": 50, **more}
    try:
        with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode()) as reply:
            text = reply.read().decode()
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.read().decode()}"
    return text if more.get("stream") else json.loads(text)["choices"][0]["message"]["content"]

def greet(text):
    with open("greeting.txt", "w") as file:
        file.write(text)
"""
GREETS_AS_TOLD = 'greet(ask("What is the greeting?"))'
# A call with the scripted model's usual 100 and 20 tokens costs 1.
PRICES = "[models.small]\ninput = 5000.0\noutput = 25000.0\n"


def write_caller(folder, script=GREETS_AS_TOLD):
    return write_candidate(
        folder, _ASK + textwrap.dedent(script), language="python", extra='models = ["openai"]\n'
    )


def run_live(person, server, case, candidate, result, *flags, code=0, **variables):
    """The report of `run --live --json`."""
    arguments = ("run", case, "-c", candidate, "-o", result, "--live", "--json", "--jobs", 1, *flags)
    return person(*arguments, code=code, **(server.variables | variables))


def replayed(person, result, *flags, code=0, **variables):
    """The report of `replay --json`, into a new folder."""
    folder = result.with_name(f"replay-{len(list(result.parent.glob('replay-*')))}")
    return person("replay", result, "-o", folder, "--json", *flags, code=code, **variables).json


def unpacked(path):
    content = path.read_bytes()
    if content.startswith(zstandard.FRAME_HEADER):
        return zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True).read()
    return content
