"""`spefe demo`: a page, on this computer only, that scores a clip or a sentence. Needs the `demo` extra."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..evaluation.wording import format_score
from ..media import FEATURE_SET
from ..media.left_out import LeftOut
from ..pipeline_spefe import SpefePipeline

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
_TEMPLATES = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["on"] = format_score


def serve(pipe: SpefePipeline, port: int = 7860) -> None:
    """Serve the page until Ctrl+C. What was uploaded or recorded is deleted then."""
    if not 0 < port < 65536:
        raise ValueError(f"The port is {port}. Give one from 1 to 65535.")
    with _private_uploads():
        page = build_page(pipe)
        try:
            # All spelled out, as Gradio would otherwise take each from a GRADIO_* variable.
            page.launch(
                server_name=HOST,
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
                enable_monitoring=False,
                footer_links=[],
                theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css_paths=Path(__file__).with_name("demo_page.css"),
                prevent_thread_lock=True,
                quiet=True,
            )
        except OSError as error:
            raise OSError(f"Port {port} is in use or not allowed. Choose another with --port.") from error
        try:
            logger.info("The demo is at http://%s:%d. Press Ctrl+C to stop it.", HOST, port)
            page.block_thread()
        finally:
            page.close(verbose=False)


@contextmanager
def _private_uploads() -> Iterator[None]:
    """Gradio's own folder for uploads is shared by a computer's users, and outlives the server."""
    earlier = os.environ.get("GRADIO_TEMP_DIR")
    with TemporaryDirectory(prefix="spefe-demo-", ignore_cleanup_errors=True) as folder:
        os.environ["GRADIO_TEMP_DIR"] = folder
        try:
            yield
        finally:
            del os.environ["GRADIO_TEMP_DIR"]
            os.environ |= {} if earlier is None else {"GRADIO_TEMP_DIR": earlier}


def build_page(pipe: SpefePipeline) -> gr.Blocks:
    page = gr.Blocks(title="SPEFE", analytics_enabled=False)
    with page:
        gr.HTML(_render("heading", model=Path(pipe.model.name_or_path).name), elem_id="heading")
        with gr.Row():
            with gr.Column(scale=2), gr.Tabs():
                with gr.Tab("File"):
                    file = gr.File(label="Video or audio, in English", height=130)
                    words = gr.Textbox(label="Its words", placeholder="Leave empty to have them transcribed")
                    score_file = gr.Button("Score the file", variant="primary")
                with gr.Tab("Camera"):
                    # Gradio would call a system ffmpeg to mirror the picture or to drop the sound.
                    unmirrored = gr.WebcamOptions(mirror=False)
                    camera = gr.Video(
                        sources="webcam", include_audio=True, webcam_options=unmirrored, show_label=False
                    )
                    score_camera = gr.Button("Score the recording", variant="primary")
                with gr.Tab("Sentence"):
                    sentence = gr.Textbox(label="Sentence", placeholder="Slow at first, but I loved it")
                    score_sentence = gr.Button("Score the sentence", variant="primary")
            with gr.Column(scale=3):
                output = gr.HTML(elem_id="result", min_height=80)

        # One queue for all, as a pipeline scores one input at a time.
        on = partial(gr.on, outputs=output, concurrency_id="model", api_visibility="private")
        on(score_file.click, partial(show_recording, pipe), [file, words])
        on(score_camera.click, partial(show_recording, pipe), camera)
        on([score_sentence.click, sentence.submit], partial(show_sentence, pipe), sentence)
    return page


def show_recording(pipe: SpefePipeline, path: str | None, words: str | None = None) -> str:
    if not path:
        return _render("message", text="Upload or record a clip first.")
    try:
        result = pipe({"media": Path(path), "text": words}, explain=True)
    except (ValueError, OSError) as error:
        return _render("message", text=str(error).replace(str(path), Path(path).name))
    left_out = [LeftOut(**part) for part in result["left_out"]]
    if result["score"] is None:
        return _render(
            "unscored", text="No English speech was heard, so there is no score.", left_out=left_out
        )
    usable = pipe.usable_modalities(FEATURE_SET)
    foreign = [name for name in pipe.model.config.modalities if name not in usable]
    return _scores(pipe, result=result, segments=result["timeline"], foreign=foreign, left_out=left_out)


def show_sentence(pipe: SpefePipeline, sentence: str | None) -> str:
    if not sentence or not sentence.strip():
        return _render("message", text="Type a sentence first.")
    try:
        result = pipe({"text": sentence}, explain=True)
    except ValueError as error:
        return _render("message", text=str(error))
    if result["score"] is None:
        return _render("message", text="The sentence has no word that the model knows, so there is no score.")
    return _scores(pipe, result=result, segments=[result], foreign=[], left_out=[])


def _scores(pipe: SpefePipeline, **values: Any) -> str:
    return _render("scores", targets=pipe.model.config.get_targets(), **values)


def _render(macro: str, **values: Any) -> str:
    return str(getattr(_TEMPLATES.get_template("demo_page.html").module, macro)(**values))
