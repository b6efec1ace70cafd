"""Keeps a private push private."""

import functools
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi


class PublicRepositoryError(ValueError):
    """A private push would have been public."""


def create_repository(name: str, token: str | bool | None, private: bool | None) -> str:
    """The full id of the repository, new or found. The Hub ignores `private` for one that exists."""
    api = HfApi(token=token)
    repo_id = api.create_repo(name, private=private, exist_ok=True).repo_id
    if private and not api.model_info(repo_id).private:
        raise PublicRepositoryError(
            f"{repo_id} exists and is public, so a private push would publish the model. "
            "Make it private in its settings on the Hub, or choose another name."
        )
    return repo_id


def guard_private_pushes(cls: Any) -> None:
    """Make both of a class's ways to the Hub refuse `private=True` for a public repository."""
    push, save = cls.push_to_hub, cls.save_pretrained

    @functools.wraps(push)
    def push_to_hub(self: Any, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("private"):
            create_repository(repo_id, kwargs.get("token"), True)
        return push(self, repo_id, *args, **kwargs)

    @functools.wraps(save)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("private") and (kwargs.get("push_to_hub") or args):
            create_repository(kwargs.get("repo_id", Path(save_directory).name), kwargs.get("token"), True)
        return save(self, save_directory, *args, **kwargs)

    cls.push_to_hub, cls.save_pretrained = push_to_hub, save_pretrained
