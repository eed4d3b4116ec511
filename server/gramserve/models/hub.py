"""Lists and downloads a Hugging Face repository. The hub's client keeps each download atomic."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, errors
from rich.filesize import decimal

from gramserve.errors import ModelError
from gramserve.models import cache, receipts

_LISTING_TIMEOUT_SECONDS = 30


class Repository:
    """A repository's newest commit. Every file comes from it, even if the repository moves on."""

    def __init__(self, repo_id: str) -> None:
        self._id = repo_id
        self._api = HfApi()
        with self._explain_failure():
            info = self._api.model_info(repo_id, timeout=_LISTING_TIMEOUT_SECONDS)
        self._commit = str(info.sha)
        self.files = [file.rfilename for file in info.siblings or ()]

    def download(self, names: list[str]) -> Path:
        """Fetch these files, showing progress, and return the folder that holds them."""
        for name in names:
            if name not in self.files:
                raise ModelError(f"{self._id} is incomplete: it has no {name}")
        folder = cache.snapshots(self._id) / self._commit
        with self._explain_failure():
            for name in names:
                is_new = not (folder / name).exists()
                self._fetch(name)
                if is_new:
                    receipts.write(self._id, folder / name)
        return folder

    def _fetch(self, name: str) -> None:
        plan = self._api.hf_hub_download(self._id, name, revision=self._commit, dry_run=True)
        if plan.will_download:
            # The client draws its bars only on a terminal, and a log should show the wait too.
            size = f" ({decimal(plan.file_size)})" if plan.file_size else ""
            print(f"Fetching from {self._id}: {name}{size}", file=sys.stderr)
        self._api.hf_hub_download(self._id, name, revision=self._commit)

    @contextmanager
    def _explain_failure(self) -> Iterator[None]:
        try:
            yield
        except errors.GatedRepoError as error:
            raise ModelError(
                f"{self._id} is gated: accept its terms on the hub, then set HF_TOKEN"
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise ModelError(
                f"{self._id} is neither a local path nor a repository on the hub "
                "(if it is private, set HF_TOKEN)"
            ) from error
        except errors.HfHubHTTPError as error:
            raise ModelError(
                f"cannot download {self._id}: the hub answered {error.response.status_code}"
            ) from error
        except Exception as error:  # The client's transports share no narrower base class.
            raise ModelError(f"cannot download {self._id}: {error}") from error
