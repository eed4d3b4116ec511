"""What --cache-ram and --cache-dir come to, for a loaded model."""

import hashlib
import logging
import os
from pathlib import Path

from gramserve.backend import Backend
from gramserve.engine import PrefixFiles
from gramserve.errors import LoadError
from gramserve.models.gguf_files import all_parts
from gramserve.settings import ModelSettings

MIB = 2**20
LARGEST_DEFAULT_MIB = 8192

logger = logging.getLogger(__name__)


def choose_cache_bytes(settings: ModelSettings, backend: Backend) -> int:
    if settings.cache_ram is not None:
        mib, reason = settings.cache_ram, "from --cache-ram"
    elif (mib := backend.spare_bytes // 2 // MIB) < LARGEST_DEFAULT_MIB:
        reason = "half of what a full KV cache leaves free"
    else:
        mib, reason = LARGEST_DEFAULT_MIB, "the largest default"
    logger.info("Saved prompts: up to %d MiB of memory (%s)", mib, reason)
    return mib * MIB


def open_prefix_files(
    settings: ModelSettings, backend: Backend, model: Path, projector: Path | None = None
) -> PrefixFiles | None:
    """Raises `LoadError` for a folder that cannot be written."""
    if settings.cache_dir is None:
        return None
    folder = Path(os.path.expanduser(settings.cache_dir))  # noqa: PTH111 (Path's raises on ~unknown)
    try:
        # By all of its bytes: two fine-tunes of a model may differ in nothing but some weights.
        identity = hashlib.sha256(backend.context.state_format().encode())
        parts = map(model.with_name, all_parts(model.name))
        for path in *parts, *settings.lora.values(), *filter(None, [projector]):
            with path.open("rb") as part:
                identity.update(hashlib.file_digest(part, "sha256").digest())
        files = PrefixFiles(folder, identity.digest(), settings.cache_disk * MIB)
    except OSError as error:
        raise LoadError(f"--cache-dir: cannot use {error.filename}: {error.strerror}") from None
    logger.info(
        "Saved prompts: up to %d MiB in %s, which has %d for this model",
        *(settings.cache_disk, folder, len(files.listed)),
    )
    return files
