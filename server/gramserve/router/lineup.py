"""What `--model` lists, as far as that is known with nothing loaded, and who gets a request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gramserve.errors import LoadError
from gramserve.models import ModelKind, find_projector, model_kind, resolve_model
from gramserve.models.gguf_files import part_paths
from gramserve.protocols.errors import wrong_kind
from gramserve.runtime import ENCODER_SETTINGS, public_name
from gramserve.settings import ModelSettings, Settings

# They make sense for one model only, and go to the first that generates text.
_FIRST_MODELS_OWN = {"chat_template", "draft_model", "lora", "mmproj", "tool_dialect"}


@dataclass(eq=False)
class Entry:
    name: str
    kind: ModelKind
    takes_images: bool  # it has a projector, unless a load has shown that to be of no use
    weight_bytes: int
    settings: Settings

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.settings.lora


def line_up(settings: Settings) -> list[Entry]:
    """Downloads and converts now, so that a mistake stops the start. Raises `LoadError`."""
    paths = [resolve_model(spec) for spec in settings.models]
    kinds = [model_kind(path) for path in paths]
    first = kinds.index("text") if "text" in kinds else None
    entries = [
        _entry(_settings_for(spec, kind, index == first, settings), kind, path)
        for index, (spec, kind, path) in enumerate(zip(settings.models, kinds, paths, strict=True))
    ]
    if first is None and (given := _FIRST_MODELS_OWN & settings.model_fields_set):
        raise LoadError(f"--{min(given).replace('_', '-')} needs a model that generates text")
    [(name, count)] = Counter(name for entry in entries for name in entry.names).most_common(1)
    if count > 1:
        raise LoadError(
            f"{count} models would be named {name}. Rename a file, or give a symbolic link to it"
        )
    return entries


def choose(entries: Sequence[Entry], name: str, kind: ModelKind | None, has_images: bool) -> Entry:
    """The one that is named, or else the first that can do the job. Raises `RequestError`."""
    for entry in entries:
        if name in entry.names:
            if kind not in (None, entry.kind):
                raise wrong_kind(name, entry.kind, kind)
            return entry
    return min(
        entries, key=lambda each: (each.kind != (kind or "text"), has_images > each.takes_images)
    )


def _settings_for(spec: str, kind: ModelKind, is_first: bool, settings: Settings) -> Settings:
    fields = ModelSettings.model_fields
    if kind != "text":
        not_its = fields.keys() - ENCODER_SETTINGS
    else:
        not_its = set() if is_first else fields.keys() & _FIRST_MODELS_OWN
    defaults = {name: fields[name].default for name in not_its}
    return settings.model_copy(update={**defaults, "model": spec, "api_key": None})


def _entry(settings: Settings, kind: ModelKind, path: Path) -> Entry:
    files = [*part_paths(path), *settings.lora.values()]
    if settings.draft_model and settings.draft_model != "self":
        files += part_paths(resolve_model(settings.draft_model))
    projector = find_projector(path, settings.mmproj) if kind == "text" else None
    if projector:
        files.append(projector)
    size = sum(file.stat().st_size for file in files)
    return Entry(public_name(settings.model), kind, bool(projector), size, settings)
