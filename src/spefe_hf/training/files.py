"""Which files in a folder are a saved model's. Only those are uploaded, replaced or deleted."""

import re
from pathlib import Path

from transformers.dynamic_module_utils import get_relative_import_files

from ..figures_spefe import read_object
from ..hub_spefe import TRAINING_CLIPS

# Loading reads these, whoever wrote them.
_LOADED = (
    "config.json", "processor_config.json", TRAINING_CLIPS, "tokenizer.json", "tokenizer_config.json",
    "model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json",
    "adapter_config.json", "adapter_model.safetensors",
)  # fmt: skip
# What a tokenizer saves if it has no tokenizer.json.
_VOCABULARIES = (
    "vocab.txt", "vocab.json", "merges.txt", "bpe.codes", "sentencepiece.bpe.model", "spiece.model",
    "added_tokens.json",
)  # fmt: skip
_CODE = sorted(path.name for path in Path(__file__).parents[1].glob("*_spefe.py"))


def _code(folder: Path) -> set[str]:
    """The package's shipped modules, and those that another release's import."""
    names = list(_CODE)
    for name in names:
        if (folder / name).is_file():
            imported = re.findall(r"from \.(\w+_spefe) import", (folder / name).read_text("utf-8", "replace"))
            names += {f"{module}.py" for module in imported}.difference(names)
    return set(names)


def model_files(folder: Path) -> list[Path]:
    """The files that have the names of a model's."""
    patterns = [*_LOADED, *sorted(_code(folder))]
    if (folder / "tokenizer_config.json").exists() and not (folder / "tokenizer.json").exists():
        patterns += _VOCABULARIES
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def holds_model(folder: Path) -> bool:
    """Whether the model in this folder is SPEFE. An adapter has a processor, but no config."""
    if (folder / "config.json").exists():
        return read_object(folder / "config.json").get("model_type") == "spefe"
    return read_object(folder / "processor_config.json").get("processor_class") == "SpefeProcessor"


def subclass_code(folder: Path) -> list[Path]:
    """The user's modules that a subclass's checkpoint loads. They go up with it, and are never deleted."""
    named = read_object(folder / "config.json").get("auto_map", {}).values()
    files = {folder / f"{str(name).partition('.')[0]}.py" for name in named}.intersection(folder.iterdir())
    files |= {Path(module) for file in files for module in get_relative_import_files(file)}
    return sorted(files.difference(model_files(folder)))
