"""Writes a result's in-toto layout and links: the `in-toto` command."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_source
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, parse_json
from ambit_replay.options import Options
from ambit_replay.reports.exports.in_toto import ChainStep, chain_of, is_link_of, layout_of, signed
from ambit_replay.store.files import locked_folder, read_piece, require_vacant, write_atomically
from ambit_replay.trust.keys import PublicKey

# Says which result a folder's chain is of.
_SUBJECT_FILE = "result.digest"


@dataclass(frozen=True)
class ChainLink:
    """One link in an in-toto chain.

    `vouched` means that the layout's owner signed this link, for a step that `signer` took.
    """

    step: str
    signer: str
    vouched: bool


@dataclass(frozen=True)
class ChainReport:
    """What `export_in_toto` wrote."""

    layout: Path
    owner_key: Path
    links: Path
    steps: tuple[ChainLink, ...]


def export_in_toto(result: PathLike, output: PathLike, *, options: Options | None = None) -> ChainReport:
    """Write a result's in-toto layout and links, with you as the layout's owner.

    You sign the links of your own steps and vouch for the rest, unless their signers have already added links
    to the same folder.

    Args:
        result: A result folder or a kit.
        output: A new folder, or one that another signer of this result wrote.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    folder = Path(output)
    with CommandContext(options) as context:
        verifier = context.keyring.verifier()
        verified = open_source(Path(result), verifier, context.home).verified
        keys = context.keyring.keys()
        secrets, own = keys.unlock(), verifier.policy.party_of(keys.signer)
        _claim(folder, verified.result.digest)
        with locked_folder(folder):
            steps, links = chain_of(verified), folder / "links"
            theirs = [None if step.signer in own else _key_of_link(step, links) for step in steps]
            chosen = [key or secrets.key for key in theirs]
            for step in (step for step, key in zip(steps, theirs, strict=True) if key is None):
                write_atomically(links / step.link_name(secrets.key), signed(step.link(), secrets))
            summary = tuple(
                ChainLink(step.name, step.signer, vouched=key is None and step.signer not in own)
                for step, key in zip(steps, theirs, strict=True)
            )
            report = ChainReport(folder / "root.layout", folder / "owner.pub", links, summary)
            write_atomically(report.owner_key, secrets.key.to_pem().encode())
            layout = layout_of(steps, chosen, _readme(verified.result.digest, summary))
            write_atomically(report.layout, signed(layout, secrets))
            for step, key in zip(steps, chosen, strict=True):
                for replaced in set(links.glob(f"{step.name}.*.link")) - {links / step.link_name(key)}:
                    replaced.unlink()
            return report


def _claim(folder: Path, result: str) -> None:
    marker = folder / _SUBJECT_FILE
    if not marker.exists():
        require_vacant(folder, "an in-toto chain")
        write_atomically(marker, f"{result}\n".encode())
    if read_piece(marker, "The chain's subject", 256).strip() != result.encode():
        raise InputError(f"{folder} holds the chain of another result.", "Name a new folder.")
    if (folder / "links").is_symlink():
        raise InputError(f"{folder / 'links'} is a symbolic link.", "Name a new folder.")


def _key_of_link(step: ChainStep, links: Path) -> PublicKey | None:
    """The key with which a step's own signer has signed its link, if they have."""
    for key in step.keys.values():
        with contextlib.suppress(VerificationError):
            data = read_piece(links / step.link_name(key), "A link", MAX_DOCUMENT_BYTES)
            if is_link_of(parse_json(data, "A link"), step, key):
                return key
    return None


def _readme(result: str, links: tuple[ChainLink, ...]) -> str:
    vouched = "".join(
        f" The layout's owner vouches for the step {each.step}, which {each.signer} took."
        for each in links
        if each.vouched
    )
    return f"The chain of the ambit-replay result {result}.{vouched}"
