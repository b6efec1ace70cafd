"""The public name of the demo page's `serve`."""

from ..cli.demo_page import serve

__all__ = ["serve"]
