"""Reading a workspace with its side file and patches, and writing it with its side file."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from histlike._util.errors import HistlikeError, WorkspaceError
from histlike._util.files import (
    FilePath,
    encoded_for,
    expanded,
    is_file,
    origin_of,
    parse_json,
    read_bytes,
    read_json,
    stem,
    write_together,
)
from histlike._util.values import Json, length, member, named, plain
from histlike.workspace.datacards import Datacards, as_cards, content_of, is_card, split_label
from histlike.workspace.marks import Marks, marks_of, with_marks
from histlike.workspace.patches import (
    Patch,
    PatchSource,
    apply_patch,
    read_patch,
    refuse_lifted_marks,
)
from histlike.workspace.presentation import Presentation
from histlike.workspace.side_file import (
    SideFile,
    SideSource,
    find_side_files,
    is_side_file_name,
    read_side_file,
    refuse_misnamed_side_files,
    side_file_name,
    side_marks,
)
from histlike.workspace.validate.channels import SampleCache, plain_samples
from histlike.workspace.validate.schema import schema_faults, with_version

_OPENED = {"channels", "samples", "modifiers", "distributions"}
# It stands for the side file's `scaled_data` in a pipe. pyhf ignores it, as it matches no channel.
SCALED_NOTE = {"name": "histlike: the counts are scaled, not observed", "data": [0]}


class RawWorkspace(NamedTuple):
    """All that `Workspace` needs to validate a document. This is histlike's own way to make one.

    The document is not copied, so nothing may change it afterwards.
    """

    document: Json
    origin: str  # how messages refer to it
    side: SideFile | None = None
    overridden: tuple[SideFile, ...] = ()  # side files that `side` replaces, whose marks count
    measurement: str | None = None  # the default one, if that is not the first
    files: tuple[Path, ...] = ()  # every file that was read
    warnings: tuple[str, ...] = ()
    cache: SampleCache = MappingProxyType({})
    thorough: bool = False  # whether a fault in any one measurement is an error
    strict: bool = False  # whether settings for absent parameters are faults
    underlies: bool = False  # whether `side` is a datacard's, and fills the gaps of a side file


def read_raw(
    source: FilePath | Mapping[str, Any] | RawWorkspace | Datacards,
    patches: Iterable[PatchSource] = (),
    measurement: str | None = None,
    side_file: SideSource | None = None,
) -> RawWorkspace:
    """Read a document and its side file, and apply the patches. The arguments are as in `load`."""
    sources = _patch_list(patches)
    source = as_cards(source)
    given = source.paths if isinstance(source, Datacards) else (source,)
    refuse_repeated_input(*given, side_file, *sources)
    try:
        raw = source if isinstance(source, RawWorkspace) else _read(source)
        if raw is not source or side_file is not None:
            raw = with_side_files(raw, given[0] if len(given) == 1 else None, side_file)
        raw = raw if measurement is None else raw._replace(measurement=measurement)
        return _apply_patches(raw, sources) if sources else raw
    except RecursionError:
        raise WorkspaceError(
            "The workspace or a patch contains itself, or is nested hundreds of levels deep."
        ) from None


def with_side_files(raw: RawWorkspace, source: object, chosen: SideSource | None) -> RawWorkspace:
    """Add the `chosen` side file, or the one beside `source`. Both give the document marks."""
    sources = [*([] if chosen is None else [chosen]), *find_side_files(source)]
    used, *unused = [read_side_file(each, raw.document) for each in sources] or [raw.side]
    # A misspelt mark must be reported, but the labels of an unused file need no check.
    marking = tuple(s for s in unused if s and re.search("(?i)blind|validation", repr(s.document)))
    document = raw.document
    for side in filter(None, (used, *marking)):
        document = with_marks(document, side_marks(side.document))
    refuse_misnamed_side_files(source, document)
    files = raw.files + _files_among(source, *sources)
    if raw.underlies and raw.side and used:
        used = used._replace(document=_filled_from(raw.side.document, used.document))
    return raw._replace(
        document=document, side=used, overridden=marking, files=files, underlies=False
    )


def _filled_from(defaults: Json, given: Json) -> Json:
    """Return a side file with the entries of `defaults` that it lacks. An empty one stays empty."""
    if type(given) is not dict or type(defaults) is not dict or not given:
        return given
    lacking = {key: value for key, value in defaults.items() if key not in given}
    return {key: _filled_from(defaults.get(key), value) for key, value in given.items()} | lacking


def _files_among(*sources: object) -> tuple[Path, ...]:
    paths = (each for each in sources if isinstance(each, str | os.PathLike) and each != "-")
    return tuple(expanded(each).absolute() for each in paths)


def _apply_patches(raw: RawWorkspace, sources: list[PatchSource]) -> RawWorkspace:
    document, origin, known = raw.document, raw.origin, plain_samples(raw.cache)
    for number, patch_source in enumerate(sources, start=1):
        patch = read_patch(patch_source, number)
        document = with_version(apply_patch(document, patch, raw.measurement), known)
        origin += f"{' with' if number == 1 else ','} {patch.origin}"
    refuse_lifted_marks(raw.document, document, origin)
    # A side file may also mark an observation that only a patch brings.
    old = {name for _, name, _ in named(raw.document, "observations")}
    for side in filter(None, (raw.side, *raw.overridden)):
        blind, validation = side_marks(side.document)
        document = with_marks(document, Marks(blind, set(validation) - old))
    return raw._replace(document=document, origin=origin, files=raw.files + _files_among(*sources))


def refuse_repeated_input(*sources: object) -> None:
    if sum(isinstance(each, str) and each == "-" for each in sources) > 1:
        raise WorkspaceError("Standard input can be read only once. Give the others as files.")


def _patch_list(patches: Any) -> list[PatchSource]:
    """Return the patches as a list. A single patch may be given in place of a list."""
    if isinstance(patches, str | os.PathLike | Patch | Mapping):
        return [patches]  # type: ignore[list-item]
    sources = list(patches)
    return [sources] if sources and member(sources[0], "op") else sources


def input_files(source: FilePath, output: FilePath) -> list[FilePath]:
    """Return the files behind a command's argument, to check beforehand that `output` is none.

    XML and datacards name more files, and a folder holds them. None of these is read unless
    `output` could be one.
    """
    found: list[Path] = []
    source = split_label(source)[1]
    target = Path(os.path.realpath(expanded(output)))
    with suppress(HistlikeError, OSError):  # The command itself reports what it cannot read.
        if is_xml(source) and is_file(target) and not _is_json(target):
            from histlike.formats.xml.reader import import_xml

            import_xml(source, inputs=found)
        elif is_file(source) and is_file(target) and not _is_json(target):
            from histlike.formats.combine.reader import files_named_by

            found += files_named_by(source)
        elif is_file(target) and Path(os.path.realpath(expanded(source))) in target.parents:
            # An earlier result in the folder may be replaced, but no document of a release.
            held = read_json(target)
            if length(held) or any(member(held, k) for k in ("observations", "patches")):
                found.append(target)
    return [source, *find_side_files(source), *found]


def _is_json(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(1) == b"{"


def is_xml(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".xml")


def _read_cards(cards: Datacards, content: bytes | None = None) -> RawWorkspace:
    from histlike.formats.combine.reader import raw_from_cards

    return raw_from_cards(cards, content)._replace(underlies=True)


def _read(source: FilePath | Mapping[str, Any] | Datacards) -> RawWorkspace:
    if isinstance(source, Datacards):
        return _read_cards(source)
    if isinstance(source, str) and source.lstrip().startswith("{") and '"' in source:
        raise WorkspaceError("Expected a path, but found JSON text. Parse it with json.loads.")
    if not isinstance(source, str | os.PathLike):
        document, origin = plain(source), "the workspace"
    elif is_xml(source):
        from histlike.formats.xml.reader import raw_from_xml

        return raw_from_xml(source)
    elif os.fspath(source).lower().endswith(".root"):
        raise WorkspaceError(
            f"{source} is a ROOT file. Name the datacard or the top-level XML that goes with it, "
            "or export its RooWorkspace as HS3 with RooJSONFactoryWSTool(w).exportJSON(path)."
        )
    else:
        content = content_of(source)
        if is_card(content, source):
            return _read_cards(Datacards((source,)), content)
        document = parse_json(content, origin := origin_of(source))
    if member(document, "distributions") is None or member(document, "channels") is not None:
        return _without_scaled_note(RawWorkspace(document, origin))
    from histlike.formats.hs3.node import Node
    from histlike.formats.hs3.reader import read_hs3

    return read_hs3(Node(document, origin)).raw(f"{origin}, read from HS3")


def _without_scaled_note(raw: RawWorkspace) -> RawWorkspace:
    """Move the observation `SCALED_NOTE`, if there is one, into the side file."""
    observations = member(raw.document, "observations")
    notes = {i for i, n, _ in named(raw.document, "observations") if n == SCALED_NOTE["name"]}
    if not notes:
        return raw
    kept = [each for index, each in enumerate(observations) if index not in notes]
    side = SideFile({"scaled_data": True}, raw.origin)
    return raw._replace(document=raw.document | {"observations": kept}, side=side, underlies=True)


def readable(value: Json, indent: str = "") -> str:
    """Return a workspace as JSON text with one line for each modifier and observation."""
    inner = indent + "  "
    if isinstance(value, dict) and value.keys() & _OPENED:
        lines = [f'{inner}"{key}": {readable(item, inner)}' for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        lines = [inner + readable(item, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(value)


def save(document: Json, presentation: Presentation, path: FilePath, overwrite: bool) -> None:
    files = files_of(document, presentation, path)
    for file, new in files.items():
        if not overwrite and os.path.lexists(file) and not _holds(file, new):
            raise HistlikeError(f"{file} exists and differs. Give overwrite=True to replace it.")
    write_together(files)


def files_of(document: Json, presentation: Presentation, path: FilePath) -> dict[Path, bytes]:
    """Return the content of a workspace's file and of any side file, in the order to write them."""
    target, side = expanded(path), side_file_name(path)
    refuse_side_file_name(target)
    # The workspace goes first, because the side file that is replaced may blind the older one.
    files = {target: encoded_for(target, readable(document) + "\n")}
    # A side file that is left from another workspace is emptied, or it would be read with this one.
    if presentation != Presentation() or os.path.lexists(side):
        files[side] = (json.dumps(presentation.to_json(), indent=2) + "\n").encode()
        _protect_shared_marks(target, side, files[side])
    return files


def refuse_side_file_name(path: FilePath) -> None:
    """Refuse to write anything else under the name of a side file, or through a link to one."""
    if is_side_file_name(path) or is_side_file_name(os.path.realpath(expanded(path))):
        raise HistlikeError(f"{path} is the name of a side file. Choose another.")


def new_side_file(document: Json, presentation: Presentation, path: FilePath) -> Json:
    """Return the side file to write beside a command's output, or None if none is needed.

    Raises an error if a side file is there already with other contents, unless it is empty.
    """
    side = side_file_name(path)
    if os.path.lexists(side):
        found = read_json(side)
        faulty = schema_faults(found, "side-file")
        present = None if faulty else Presentation.from_checked_json(found)
        blind, channels = side_marks(found).blind, marks_of(document).blind
        agrees = all(channels.get(name) is True for name in blind)
        if agrees and present == presentation:
            return None
        if blind or present != Presentation():
            raise HistlikeError(
                f"{side} exists and says something else, and would be read with {path}. "
                "Remove it, or write to another name."
            )
    return None if presentation == Presentation() else presentation.to_json()


def _protect_shared_marks(target: Path, side: Path, content: bytes) -> None:
    """Refuse to replace a side file with marks that NAME.json and NAME.json.gz share."""
    twins = (target.with_name(stem(target) + ending) for ending in (".json", ".json.gz"))
    twin = next((each for each in twins if each != target and each.exists()), None)
    if twin and side.exists() and not _holds(side, content) and any(side_marks(read_json(side))):
        raise HistlikeError(
            f"Writing {target} would replace {side}, which holds the blinding or validation "
            f"regions of {twin}. Write to another name."
        )


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and file.read_bytes() == content


def output_files(
    document: Json, presentation: Presentation, path: Path, warnings: list[str] | None = None
) -> dict[Path, bytes]:
    """Return the files that a conversion writes, without any side file that exists already.

    One that differs is an error or, if a list of `warnings` is given, a warning in that list.
    """
    files, side = files_of(document, presentation, path), side_file_name(path)
    if warnings is not None and os.path.lexists(side):
        if files.pop(side) != read_bytes(side):
            warnings.append(f"{side} was there already, and is kept. Check that it still applies.")
    elif new_side_file(document, presentation, path) is None:
        files.pop(side, None)
    return files
