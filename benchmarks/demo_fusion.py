"""Does a preset use voice and face? Trains it and its text-only control on the synthetic demo.

    python benchmarks/demo_fusion.py fast

Prints a table row for each: validation MAE, the control's, and the model's with a modality withheld.
Finished runs are kept in runs/demo-fusion and are not repeated.
"""

import contextlib
import sys
from pathlib import Path

from spefe_hf import load_sentiment_dataset, run_training
from spefe_hf.evaluation.scoring import load_pipeline, score_split


def validation_mae(preset: str, name: str, withheld: list[list[str]], **settings: object) -> list[float]:
    folder = Path("runs/demo-fusion", name)
    if not (folder / "results.json").exists():
        with contextlib.redirect_stdout(sys.stderr):
            run_training("demo", preset, folder, **settings)
    pipe, split = load_pipeline(folder, dtype="float32"), load_sentiment_dataset("demo")["validation"]
    return [score_split(pipe, split.remove_columns(gone), "validation").metrics["mae"] for gone in withheld]


for preset in sys.argv[1:]:
    whole, *partial = validation_mae(preset, preset, [[], ["audio"], ["video"]])
    control = validation_mae(preset, f"{preset}-text", [[]], audio_dim=None, video_dim=None)
    print(f"| `{preset}` |", *(f"{mae:.2f} |" for mae in (whole, *control, *partial)), flush=True)
