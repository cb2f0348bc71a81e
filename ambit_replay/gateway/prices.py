"""What the operator pays for each model's tokens."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

import tomli
from pydantic import Field, ValidationError

from ambit_replay.errors import InputError
from ambit_replay.formats.document import Document
from ambit_replay.formats.tape import Usage

_MAX_FILE_BYTES = 2**20
_EXAMPLE = 'Give each model a table such as [models."gpt-4.1"], with input and output per million tokens.'

Rate = Annotated[float, Field(ge=0, le=1e9, strict=True)]


class Price(Document):
    """Per million tokens. A cache price that is left out is taken at its dearest."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None

    def of(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = 2 * self.input if self.cache_write is None else self.cache_write
        fresh = max(0, usage.input - usage.cache_read - usage.cache_write)
        cached = usage.cache_read * read + usage.cache_write * write
        return round((fresh * self.input + cached + usage.output * self.output) / 1e6, 12)


class Prices(Document):
    """Keyed by a model's name, or by a pattern with `*`."""

    models: dict[str, Price]

    def find(self, model: str) -> Price | None:
        """The price under that very name, or else under the longest pattern that fits it."""
        fitting = (pattern for pattern in self.models if fnmatchcase(model, pattern))
        return self.models.get(model) or self.models.get(max(fitting, key=len, default=model))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_FILE_BYTES + 1)
            if len(data) > _MAX_FILE_BYTES:
                raise InputError(f"{path} is larger than the limit of {_MAX_FILE_BYTES} bytes.")
            return cls.model_validate(tomli.loads(data.decode("utf-8-sig")))
        except OSError as error:
            raise InputError(f"The prices in {path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
        except tomli.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.", _EXAMPLE) from None
        except RecursionError:
            raise InputError(f"{path} is nested too deeply.") from None
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(str(part) for part in problem["loc"])
            raise InputError(f"{path}: {place}: {problem['msg']}.", _EXAMPLE) from None
        except ValueError:
            raise InputError(f"{path} holds a number that is too long.", _EXAMPLE) from None
