"""`spefe push`"""

from argparse import ArgumentParser, Namespace

SUMMARY = "Publish a trained model on the Hugging Face Hub."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="the output folder of a run")
    parser.add_argument("repo", help="owner/name")
    parser.add_argument("--private", action="store_true", default=None, help="a public repository is refused")
    parser.add_argument("--revision", help="the branch, which is made if it is new (default: main)")


def run(args: Namespace) -> None:
    from ..training import push_model

    print(push_model(args.folder, args.repo, private=args.private, revision=args.revision).repo_url)
