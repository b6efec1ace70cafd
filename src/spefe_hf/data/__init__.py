"""From the files that people own to one `DatasetDict`."""

from .convert import convert_source, write_parquet
from .hashing import dataset_hash
from .labels import check_label_scale
from .loading import load_sentiment_dataset
from .report import format_report, inspect_source
from .schema import EMOTIONS, source_info

__all__ = [
    "EMOTIONS",
    "check_label_scale",
    "convert_source",
    "dataset_hash",
    "format_report",
    "inspect_source",
    "load_sentiment_dataset",
    "source_info",
    "write_parquet",
]
