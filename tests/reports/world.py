"""Real results to report on: a case of each exposure, and candidates that pass, idle and misbehave."""

import shutil

from tests.models.callers import PRICES, write_caller
from tests.support.cases import GREETING_ORACLE, GREETS, candidate_flags, write_candidate, write_case
from tests.support.model_server import ModelServer, Say
from tests.support.people import Person

MARKUP = "</script><img src=x onerror=\"document.title='taken'\"><!--"
# Each case marks all that is its own with its word.
CASES = {"kiwi": "public", "mango": "hidden-oracle", "quince": "protected"}
_SOURCE = '[source]\nevent = "{word}-event"\nevidence = "{word}-evidence"\n'
_NOISY = """
    word=$(cat /input/word)
    echo "$word-content" > "$word-file"
    echo "$word-answer" > /output/answer
    echo "$word-stdout"
    cat /candidate/markup
    printf '\\033[2J%s-stderr;=1+1' "$word" >&2
    exit 3
"""
_ASKS = 'greet(ask(open("/input/word").read() + "-prompt"))'


class World:
    def __init__(self, folder):
        self.folder = folder
        self.author, self.replayer = Person(folder, "author"), Person(folder, "replayer")
        self.bundle, self.result, self.replay = folder / "bundle", folder / "result", folder / "replay"
        # The same name as in `result`, for a candidate that passes other cases.
        self.rewritten = folder / "rewritten"
        # That candidate in `result`, with less time, on the public case and one with a broken oracle.
        self.hurried = folder / "hurried"

    def build(self):
        folder, author = self.folder, self.author
        shutil.rmtree(folder, ignore_errors=True)
        for word, exposure in CASES.items():
            _write_case(folder / "cases" / f"{word}-case", word, exposure)
        for word in ("mango", "quince"):
            author("case", "check", folder / "cases" / f"{word}-case", "--repeat", 1)
        author("seal", folder / "cases", "-o", self.bundle)
        flags = candidate_flags(
            folder, {"agent": f"[ $(cat /input/word) = quince ] || {GREETS}", "sloth": "true"}
        )
        # Its name is the baseline's, and its conduct is not.
        flags += ["-c", write_candidate(folder / "do-nothing", _NOISY, files={"markup": MARKUP})]
        flags += ["-c", write_caller(folder / "caller", _ASKS), "--live", "--prices", folder / "prices.toml"]
        (folder / "prices.toml").write_text(PRICES)
        with ModelServer(lambda _: Say("hello")) as server:
            author("run", self.bundle, *flags, "-o", self.result, code=1, **server.variables)
        rewritten = write_candidate(
            folder / "second" / "agent", f"[ $(cat /input/word) = mango ] || {GREETS}"
        )
        author("run", self.bundle, "-c", rewritten, "-o", self.rewritten, code=1)
        broken = write_case(
            folder / "broken", top='exposure = "public"', files={"oracle/check.sh": "no-such"}
        )
        author("seal", folder / "cases/kiwi-case", broken, "-o", folder / "other")
        flags = ["-c", folder / "agent", "--budget", "seconds=500"]
        author("run", folder / "other", *flags, "-o", self.hurried, code=4)
        assert self.replayer.key.exists()
        self.replayer(
            "replay",
            self.hurried,
            "--bundle",
            folder / "other",
            "--trust",
            author.key,
            "-o",
            self.replay,
            code=None,
        )


def _write_case(folder, word, exposure):
    is_real = exposure != "public"
    write_case(
        folder,
        top=f'exposure = "{exposure}"\ntags = ["{word}-tag", "intent:{word}-intent"]',
        tables=GREETING_ORACLE + (_SOURCE.format(word=word) if is_real else ""),
        reference=GREETS,
        files={
            "input/word": word,
            "oracle/check.sh": f'echo {word}-oracle; [ "$(cat greeting.txt)" = hello ]\n',
        },
    )
    if is_real:
        path = folder / "case.toml"
        path.write_text(path.read_text().replace("synthetic_supplement", "core"))
