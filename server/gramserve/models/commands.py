"""What `gramserve pull`, `list` and `rm` print."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from rich.cells import cell_len
from rich.filesize import decimal

from gramserve.errors import ModelError
from gramserve.models import cache, removal
from gramserve.models.gguf_files import part_paths
from gramserve.models.inventory import CachedModel, cached_models, find
from gramserve.models.projectors import projector_beside
from gramserve.models.resolve import resolve_model


def pull(specs: list[str]) -> None:
    for spec in specs:
        file = resolve_model(spec)
        files = [*part_paths(file), *filter(None, [projector_beside(file)])]
        print(f"{spec} is ready ({_total(files)}): {file}", flush=True)


def print_list() -> None:
    models = cached_models()
    if not models:
        print(f"No models in {cache.root()}. `gramserve pull OWNER/REPO` gets one.")
        return
    rows = [("NAME", "SIZE", "REMOVABLE", "FILE"), *map(_row, models)]
    width = max(cell_len(name) for name, *_ in rows)
    for name, size, removable, file in rows:
        print(f"{name}{' ' * (width - cell_len(name))}  {size:>9}  {removable:>9}  {file}")


def remove(specs: list[str]) -> None:
    """Every name is checked first, so a slip in one deletes nothing."""
    models = cached_models()
    chosen = {model.file: model for spec in specs for model in find(spec, models)}
    for model in chosen.values():
        removal.refuse_links(model)
    for model in chosen.values():
        models.remove(model)
        if model.projector and any(other.projector == model.projector for other in models):
            model = model.leaving_projector()
        ours, downloads = _sizes(model.made + model.fetched), _sizes(model.downloads)
        try:
            removal.remove(model)
        except OSError as error:
            raise ModelError(f"cannot remove {model.name}: {error}") from error
        freed = sum(size for file, size in ours.items() if not file.exists())
        print(f"Removed {model.name}, and freed {decimal(freed)}.")
        if shared := [file for file in downloads if file in ours and file.exists()]:
            print(f"  Kept {_total(shared)} that other downloads share.")
        if others := [file for file in downloads if file not in ours]:
            print(
                f"  Kept {_total(others)} that gramserve has no record of fetching."
                f" To delete all of the repository's downloads: hf cache rm model/{model.repo_id}"
            )


def _row(model: CachedModel) -> tuple[str, str, str, str]:
    name, removable = shlex.quote(model.name), _total(model.made + model.fetched)
    if not cache.is_whole(model.file):
        return name, "-", removable, "(incomplete)"
    file = f"{model.file.name} (converted)" if model.is_conversion else model.file.name
    if model.projector:
        file += f" + {model.projector.name}"
    return (
        name,
        _total([*part_paths(model.file), *filter(None, [model.projector])]),
        removable,
        file,
    )


def _sizes(paths: Iterable[Path]) -> dict[Path, int]:
    """By where the bytes really are, so that a blob with two links counts once."""
    return {path.resolve(): path.stat().st_size for path in paths if path.is_file()}


def _total(paths: Iterable[Path]) -> str:
    return decimal(sum(_sizes(paths).values()))
