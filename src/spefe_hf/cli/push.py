"""`spefe push`"""

from argparse import ArgumentParser, Namespace

SUMMARY = "Publish a trained model on the Hugging Face Hub."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="the output folder of a run")
    parser.add_argument("repo", help="owner/name")
    parser.add_argument("--private", action="store_true", default=None, help="if the repository is new")


def run(args: Namespace) -> None:
    from ..training import push_model

    print(push_model(args.folder, args.repo, private=args.private).repo_url)
