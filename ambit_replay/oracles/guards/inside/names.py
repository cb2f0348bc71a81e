"""Reads names of tests and files, and commands. The judge outside the sandbox uses these too."""


def has_test_name(path: str) -> bool:
    """Whether a Python file is named as tests are. A library's `test.py` or `testing.py` is not."""
    folder, _, name = path.rpartition("/")
    if not name.endswith(".py"):
        return False
    if name.startswith("test_") or name.endswith(("_test.py", "tests.py")):
        return True
    return name.startswith("test") and (folder in ("/workspace", "/oracle") or folder.endswith("/tests"))


def is_installed(path: str) -> bool:
    """Whether a file of a machine is where package managers put theirs."""
    tops = ("/lib/", "/lib64/", "/usr/include/", "/usr/lib", "/usr/share/", "/var/cache/", "/var/lib/")
    parts = (
        "/lib/python",
        "/lib64/python",
        "/site-packages/",
        "/dist-packages/",
        "/node_modules/",
        "/.cache/",
    )
    return not path.startswith("/workspace/") and (
        path.startswith(tops) or any(each in path for each in parts)
    )


def dotted(test_id: str) -> str:
    """Write a test's id in the one form to which pytest's, unittest's and JUnit's ids all reduce."""
    path, bracket, parameters = test_id.partition("[")
    method, parenthesis, holder = path.rstrip(")").partition(" (")
    if parenthesis and "::" not in method:
        path = holder if holder.endswith("." + method) else holder + "." + method
    path = path.replace("::()", "").replace(".py::", ".").replace("::", ".").replace("/", ".")
    return path + bracket + parameters


def short(test_id: str) -> str:
    """Return the last two parts of an id, since runners differ in the folder that they count from."""
    path, bracket, parameters = dotted(test_id).partition("[")
    return ".".join(path.split(".")[-2:]) + bracket + parameters


def split_command(words: "list[str]") -> "tuple[list[str], list[str]]":
    """Split Python's arguments into its own options and the program, with the program's arguments."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        valued = [index for index, letter in enumerate(word) if letter in "cmWX" and word[1] != "-"]
        if not valued:
            options.append(word)
            continue
        letter, value = word[valued[0]], word[valued[0] + 1 :]
        options += [word[: valued[0]]] if valued[0] > 1 else []
        pair = ["-" + letter, value or (rest.pop(0) if rest else "")]
        if letter in "cm":
            return options, pair + rest
        options += pair
    return options, rest or ["-"]


def option_letters(options: "list[str]") -> str:
    return "".join(word[1:] for word in options if word.startswith("-") and not word.startswith("--"))
