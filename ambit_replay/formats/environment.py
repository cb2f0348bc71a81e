"""What an author asks of an environment, and the lock that pins the answer."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Archive, Count, Document, Timestamp

MAX_PACKAGES = 5000
NEWEST_LAYOUT = 3
_BUILD_AND_SUFFIX = re.compile(r".+\.(conda|tar\.bz2)")

Placement = Literal["root", "beside"]
Platform = Literal["linux/amd64", "linux/arm64"]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
# Locks come from strangers, and these words end up in addresses and paths.
Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!=-]*$", max_length=240)]
VariableName = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$", max_length=256)]
VariableValue = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=2**16)]
WorkingFolder = Annotated[str, StringConstraints(pattern=r"^/[^\x00]*$", max_length=3072)]


def _conda_requirement(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.+!=<>~*,|() -]*", text):
        raise ValueError(
            f'{text!r} is not a conda-forge package with an optional version, such as "python=3.12"; '
            "other channels, addresses and files cannot be locked"
        )
    return text


def _pip_requirement(text: str) -> str:
    # Imported here because most environments have no pip requirement.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        if Requirement(text).url is None and text.isprintable():
            return text
    except InvalidRequirement:
        pass
    raise ValueError(
        f'{text!r} is not a package on the Python index with an optional version, such as "attrs>=23"; '
        "options, addresses and files cannot be locked"
    )


def _normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class EnvironmentSpec(Document):
    """The `[environment]` table of `case.toml` and `candidate.toml`."""

    packages: tuple[Annotated[str, AfterValidator(_conda_requirement)], ...] = ()
    pip: tuple[Annotated[str, AfterValidator(_pip_requirement)], ...] = ()
    # The same two lists for compilers and test runners, which the cutoff does not bind.
    tools: tuple[Annotated[str, AfterValidator(_conda_requirement)], ...] | None = None
    pip_tools: tuple[Annotated[str, AfterValidator(_pip_requirement)], ...] | None = None
    # A date before the cutoff at which to solve `packages`, so that many cases can have the same ones.
    packages_as_of: Timestamp | None = None
    image: str | None = None
    containerfile: str | None = None
    nix: str | None = None
    prepare: tuple[str, ...] | None = None
    # What the oracle needs and an image lacks. These go in /opt/oracle, which is not on the image's PATH.
    oracle_packages: tuple[Annotated[str, AfterValidator(_conda_requirement)], ...] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.packages or self.tools or self.uses_pip or self.prepare or self.brings_root)

    @property
    def uses_pip(self) -> bool:
        return bool(self.pip or self.pip_tools)

    @property
    def brings_root(self) -> bool:
        """Whether the root comes whole from elsewhere, and not from packages."""
        return bool(self.image or self.containerfile or self.nix)

    @field_validator("packages", "pip", "tools", "pip_tools", "prepare", "oracle_packages", mode="before")
    @classmethod
    def _is_a_list(cls, value: object) -> object:
        if isinstance(value, str):
            raise ValueError('this is a list of strings, such as ["one", "two"], not one string')
        return value

    @field_validator("image", "containerfile", "nix")
    @classmethod
    def _names_something(cls, value: str | None) -> str | None:
        if value is not None and (not value.strip() or not value.isprintable() or value.startswith("-")):
            raise ValueError(f"{value!r} is not a reference or a path")
        return value

    @field_validator("prepare")
    @classmethod
    def _is_a_command(cls, value: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if value is not None and (not value or not value[0] or any("\0" in word for word in value)):
            raise ValueError('prepare is a command and its arguments, such as ["npm", "ci"]')
        return value

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = [key for key in ("image", "containerfile", "nix") if getattr(self, key)]
        sources += [key for key in ("packages", "pip", "tools", "pip_tools") if getattr(self, key)][:1]
        if len(sources) > 1:
            raise ValueError(
                f"{sources[0]} and {sources[1]} cannot be combined: an environment comes from one of "
                "packages (with pip and tools), image, containerfile and nix"
            )
        if self.oracle_packages and not self.brings_root:
            raise ValueError("oracle_packages is for an image; with packages, list them in packages or tools")
        return self


class CondaPackage(Document):
    """A file on conda-forge."""

    name: Word
    version: Word
    subdir: Literal["noarch", "linux-64", "linux-aarch64"]
    filename: Word
    sha256: Sha256
    size: Count

    @model_validator(mode="after")
    def _filename_agrees(self) -> Self:
        stem, _, build = self.filename.rpartition("-")
        if stem != f"{self.name}-{self.version}" or not _BUILD_AND_SUFFIX.fullmatch(build):
            raise ValueError(f"{self.filename} is not a package of {self.name} {self.version}")
        return self


class IndexFile(Document):
    """A wheel or a source release on the Python index."""

    name: Word
    version: Word
    filename: Word
    sha256: Sha256


class SourceRelease(IndexFile):
    """A source release on the Python index.

    `uploaded` is the index's own record, which an uploader cannot set.
    """

    uploaded: Timestamp


class ImageSettings(Document):
    """How an image asks to be started."""

    working_folder: WorkingFolder | None = None
    entrypoint: Annotated[tuple[VariableValue, ...], Field(min_length=1, max_length=1000)] | None = None
    health_check: Annotated[tuple[VariableValue, ...], Field(min_length=1, max_length=1000)] | None = None


class Origin(Document):
    """A root that was made elsewhere. `pin` is the image's own digest, or the Nix store path."""

    kind: Literal["image", "containerfile", "nix"]
    pin: Annotated[str, StringConstraints(pattern=r"^[!-~]+$", max_length=512)]
    files: Archive
    # Only a machine case has this. Its root also keeps the image's users, /tmp, owners and modes.
    machine: ImageSettings | None = None


class EnvironmentLock(Document):
    """All that decides a root file system. Rebuilding it runs nothing."""

    # The rules by which the parts become a root. A change to the rules takes a new number.
    # Layout 2 adds `tools`, and layout 3 moves them into /opt/env.
    layout: Literal[1, 2, 3] = 1
    # The digest of what was asked: the spec, the cutoff, the platform and the recipe's files.
    request: Digest
    platform: Platform
    placement: Placement
    root: Digest
    variables: dict[VariableName, VariableValue]
    # The C library that packages expect of a system. It is the same at every cutoff.
    libc: CondaPackage | None = None
    packages: Annotated[tuple[CondaPackage, ...], Field(max_length=MAX_PACKAGES)] = ()
    # The shell and its tools, which have their own prefix and are the same at every cutoff.
    tools: Annotated[tuple[CondaPackage, ...], Field(max_length=MAX_PACKAGES)] | None = None
    # What the spec's `tools` asked for, in a third prefix.
    toolchain: Annotated[tuple[CondaPackage, ...], Field(max_length=MAX_PACKAGES)] | None = None
    oracle_packages: Annotated[tuple[CondaPackage, ...], Field(max_length=MAX_PACKAGES)] | None = None
    wheels: Annotated[tuple[IndexFile, ...], Field(max_length=MAX_PACKAGES)] = ()
    # Source releases that had no wheel. They are a record only: what was built from them is in `built`.
    sources: Annotated[tuple[IndexFile, ...], Field(max_length=MAX_PACKAGES)] = ()
    origin: Origin | None = None
    # Laid over the rest, in this order.
    built: Annotated[tuple[Archive, ...], Field(max_length=MAX_PACKAGES)] = ()
    # What `prepare` or a machine's image put under /workspace. It belongs to the base, not to the root.
    workspace: Archive | None = None

    @property
    def image_settings(self) -> ImageSettings | None:
        """The settings of the image, if this is the lock of a machine case that has one."""
        return self.origin.machine if self.origin else None

    def conda_packages(self) -> tuple[CondaPackage, ...]:
        """The parts of the root that come from conda-forge."""
        libc = [self.libc] if self.libc else []
        apart = (self.tools, self.toolchain, self.oracle_packages)
        return (*libc, *self.packages, *(each for packages in apart for each in packages or ()))

    def downloads(self) -> tuple[CondaPackage | IndexFile, ...]:
        """The parts of the root that are fetched by hash."""
        return (*self.conda_packages(), *self.wheels)

    def downloads_named(self, names: Iterable[str]) -> tuple[CondaPackage | IndexFile, ...]:
        """The downloads with these package names, in any letter case and with any of `-`, `_` and `.`."""
        wanted = set(map(_normal_name, names))
        return tuple(each for each in self.downloads() if _normal_name(each.name) in wanted)

    def archives(self) -> tuple[Archive, ...]:
        """The parts of the root that cannot be fetched, and so must travel with the lock."""
        return (self.origin.files, *self.built) if self.origin else self.built
