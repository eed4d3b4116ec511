"""The models in the cache, each with its names and its files. It only reads.

A name is looked up among those found here and never made into a path, so none leads out of the
cache.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gramserve.errors import ModelError
from gramserve.models import cache, receipts
from gramserve.models.gguf_files import part_paths
from gramserve.models.projectors import is_projector, projector_beside
from gramserve.models.resolve import REPOSITORY


@dataclass(frozen=True)
class CachedModel:
    names: list[str]  # `--model` takes each, and the first is the one to show
    file: Path  # or the first part. A pull that did not finish has none on disk.
    made: list[Path]  # in gramserve's own folder
    repo_id: str = ""
    downloads: list[Path] = field(default_factory=list)  # in the hub cache, whoever fetched them
    fetched: list[Path] = field(default_factory=list)  # those of them that gramserve did
    projector: Path | None = None  # among the downloads, and perhaps other models' too

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_conversion(self) -> bool:
        return self.file in self.made

    def leaving_projector(self) -> "CachedModel":
        """What to remove while another model needs the projector."""
        assert self.projector
        kept = self.projector, receipts.path_for(self.repo_id, self.projector)
        made, downloads, fetched = (
            [path for path in paths if path not in kept]
            for paths in (self.made, self.downloads, self.fetched)
        )
        return replace(self, made=made, downloads=downloads, fetched=fetched)


def cached_models() -> list[CachedModel]:
    models = list(_converted_folders())
    for repo_id in cache.repositories():
        models += _of_repository(repo_id)
    return sorted(models, key=lambda model: (model.name.lower(), model.file))


def find(spec: str, models: list[CachedModel]) -> list[CachedModel]:
    """The models of this name. There are several if it was fetched from several commits."""
    name = spec.strip()
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's raises on ~unknown)
    if named := REPOSITORY.fullmatch(name):
        name = ":".join(filter(None, named.group("repo", "quant")))
    found = (
        [model for model in models if name in model.names]
        or [model for model in models if model.repo_id and name.lower() in _lowered(model.names)]
        or [model for model in models if model.file == path]
        or [model for model in models if name and cache.is_conversion_of(path, model.file)]
    )
    if found:
        return found
    if named and (near := [m.name for m in models if m.repo_id.lower() == named["repo"].lower()]):
        raise ModelError(f"the cache has no {name}; it has {', '.join(near)}")
    if name and path.exists():
        raise ModelError(f"{name} is not a model that gramserve made or fetched, so it stays")
    raise ModelError(f"the cache has no model named {name!r}: `gramserve list` shows the names")


def _converted_folders() -> Iterator[CachedModel]:
    for file in cache.folder_conversions():
        source = cache.recall_source(file)
        # Once its folder has changed or gone, only a conversion's own path names it.
        names = [str(file)]
        with suppress(OSError):
            if source and cache.converted_folder(source) == file:
                names.insert(0, str(source))
        yield CachedModel(names, file, cache.with_working_files(file))


def _of_repository(repo_id: str) -> Iterator[CachedModel]:
    receipted = receipts.files(repo_id)

    def model(names: list[str], file: Path, made: list[Path], downloads: list[Path]) -> CachedModel:
        claimed = [each for each in downloads if each in receipted]
        made = [path for each in made for path in cache.with_working_files(each)]
        made += [receipts.path_for(repo_id, each) for each in claimed]
        fetched = [each for each in claimed if receipts.holds(repo_id, each)]
        return CachedModel(names, file, made, repo_id, downloads, fetched)

    converted, snapshots = cache.converted_repository(repo_id), cache.snapshots(repo_id)
    if cache.was_begun(converted) or not all(map(_is_gguf, receipted)):
        sources = {file for file in [*receipted, *snapshots.glob("*/*")] if not _is_gguf(file)}
        yield model([repo_id, f"{repo_id}:Q8_0"], converted, [converted], sorted(sources))

    # Several names may lead to one file. None does, if the download was interrupted.
    quants: dict[Path, list[str | None]] = defaultdict(list)
    for quant, file in cache.recorded_downloads(repo_id).items():
        quants[file].append(quant)
    files = {*quants, *(part_paths(each)[0] for each in receipted if _is_gguf(each))}
    projectors = {file: projector_beside(file) for file in files if not is_projector(file.name)}
    for file in files - set(projectors.values()):  # a projector with no model stands for itself
        names = sorted((f"{repo_id}:{q}" if q else repo_id for q in quants[file]), key=len)
        if file.is_relative_to(snapshots):
            names.append(f"{repo_id}:{'/'.join(file.relative_to(snapshots).parts[1:])}")
        records = [cache.download_record(repo_id, quant) for quant in quants[file]]
        projector = projectors.get(file)
        downloads = [*part_paths(file), *filter(None, [projector])]
        yield replace(model(names, file, records, downloads), projector=projector)


def _is_gguf(file: Path) -> bool:
    return file.suffix.lower() == ".gguf"


def _lowered(names: list[str]) -> list[str]:
    return [name.lower() for name in names]
