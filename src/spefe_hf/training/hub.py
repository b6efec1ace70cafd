"""Publishes a model folder: the files that loading needs and the card, and nothing else."""

import os
import shlex
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from ..figures_spefe import CARD, model_digest, read_card, true_card
from ..hub_spefe import TRAINING_CLIPS, card_bytes
from ..privacy_spefe import PublicRepositoryError, create_repository
from .files import model_files, subclass_code


def _reason(error: Exception) -> str:
    if isinstance(error, HfHubHTTPError):
        return f"HTTP {error.response.status_code} {error.server_message or error.response.reason_phrase}"
    return str(error) or type(error).__name__


def open_repository(name: str, token: str | None = None, private: bool | None = None) -> str:
    """Create the repository or find it, check that the token may write there, and return its full id."""
    try:
        repo_id = create_repository(name, token, private)
        HfApi(token=token).auth_check(repo_id, write=True)
    except PublicRepositoryError:
        raise
    except Exception as error:  # the client raises its HTTP library's own errors too
        raise OSError(
            f"Cannot write to {name} on the Hub ({_reason(error)}). Log in with `hf auth login`, "
            "with a token that has write access, and check the name."
        ) from error
    return repo_id


def _operations(api: HfApi, folder: Path, repo_id: str, revision: str | None) -> list[Any]:
    """What makes the repository hold this model, with no figures or training clips of another."""
    there = api.list_repo_files(repo_id, revision=revision)
    operations: list[Any] = [
        CommitOperationAdd(file.name, file) for file in (*model_files(folder), *subclass_code(folder))
    ]
    if TRAINING_CLIPS in there and not (folder / TRAINING_CLIPS).exists():
        operations.append(CommitOperationDelete(TRAINING_CLIPS))
    digest = model_digest(folder)
    card = true_card(read_card(folder / CARD), digest, digest)
    if not card and CARD in there:
        card = true_card(read_card(Path(api.hf_hub_download(repo_id, CARD, revision=revision))), digest, None)
    return [*operations, CommitOperationAdd(CARD, card_bytes(card, repo_id))] if card else operations


def push_model(
    folder: str | os.PathLike,
    repo_id: str,
    *,
    token: str | None = None,
    private: bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> Any:
    """Upload a saved model in one commit. Checkpoints, predictions and pickles stay where they are."""
    folder = Path(folder)
    for needed in ("*config.json", "processor_config.json", "*.safetensors"):
        if not any(folder.glob(needed)):
            raise FileNotFoundError(f"{folder} is not a whole model folder: it has no {needed}.")
    try:
        repo_id = open_repository(repo_id, token, private)
        api = HfApi(token=token)
        if revision and not revision.startswith("refs/"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        operations, message = (
            _operations(api, folder, repo_id, revision),
            commit_message or "Upload SPEFE model",
        )
        return api.create_commit(repo_id, operations, commit_message=message, revision=revision)
    except PublicRepositoryError:
        raise
    except Exception as error:
        flags = ["--private"] * bool(private) + ([f"--revision={revision}"] if revision else [])
        retry = shlex.join(["spefe", "push", str(folder), repo_id, *flags])
        raise OSError(
            f"The push failed ({_reason(error)}). The model in {folder} is whole. "
            f"{'Set HF_TOKEN to the same token. ' if token else ''}Retry with: {retry}"
        ) from error
