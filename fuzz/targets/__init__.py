"""A target for each parser, by name."""

from fuzz.target import Target
from fuzz.targets import answers, archives, documents, imports, models, settings, witness

TARGETS = {
    name.replace("_", "-"): each
    for module in (archives, documents, settings, models, answers, imports, witness)
    for name, each in vars(module).items()
    if isinstance(each, Target)
}
