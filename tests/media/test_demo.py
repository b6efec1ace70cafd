import re
import shutil
import socket
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from media_files import hear, say, silence, write_media

from spefe_command import main
from spefe_hf import Target
from spefe_hf.evaluation.scoring import load_pipeline
from spefe_hf.media import recognition, speaker

gr = pytest.importorskip("gradio", reason="needs the demo extra")

from spefe_hf.cli import demo_page as demo  # noqa: E402

MARKUP = "<img src=x onerror=alert(1)> <b>good</b> ${7*7} {{value}} `a` &amp;"
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
FAKE_CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET_BROWSER + FAKE_CAMERA)
        with closing(browser):
            yield browser.new_page()


def free_port():
    with socket.create_server((demo.HOST, 0)) as probe:
        return probe.getsockname()[1]


def test_from_upload_to_timeline_in_a_browser(page, media_model, review, monkeypatch):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    model, port = media_model(), free_port()
    expected = load_pipeline(model, dtype="float32")(review, explain=True)
    url, requests, uploads = f"http://127.0.0.1:{port}/", [], []
    page.on("request", lambda request: requests.append(request.url))
    result = page.locator("#result")

    def visit(blocks):
        assert not blocks.analytics_enabled and not blocks.share
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
        page.goto(url)
        page.get_by_role("button", name="Score the file").click()
        expect(result).to_contain_text("Upload or record a clip first")

        page.locator("input[type=file]").first.set_input_files(review)
        page.locator(".file-preview").wait_for()
        page.get_by_role("button", name="Score the file").click()
        expect(result.get_by_role("status").filter(has_text="from")).to_have_text(
            f"{expected['score']:+.2f} {expected['label']} from words, voice and face"
        )
        expect(result.locator("rect")).to_have_count(2)
        for row, entry in zip(result.locator("tbody tr").all(), expected["timeline"], strict=True):
            assert [cell.strip() for cell in row.locator("td").all_inner_texts()[1:]] == [
                entry["text"],
                f"{entry['score']:+.2f} {entry['label']}",
                *(f"{effect:+.2f}" for effect in entry["effects"].values()),
            ]
        words = result.locator("td .word")
        assert len(set(words.evaluate_all("all => all.map(w => getComputedStyle(w).backgroundColor)"))) > 2
        uploads.extend(Path(blocks.app.uploaded_file_dir).rglob("*.mkv"))

        page.get_by_role("tab", name="Sentence").click()
        page.get_by_role("textbox", name="Sentence").fill(MARKUP)
        page.get_by_role("button", name="Score the sentence").click()
        expect(words).to_have_text(MARKUP.split())

        monkeypatch.setattr("spefe_hf.media.recognition.score_letters", lambda sound: hear(0 * sound))
        page.get_by_role("tab", name="Camera").click()
        page.get_by_role("button", name=re.compile("access webcam", re.I)).click()
        record = page.get_by_role("button", name="start recording")
        for seconds in (0.5, 3):  # start once the camera runs, and stop by its own clock
            page.wait_for_function(f"document.querySelector('video')?.currentTime > {seconds}")
            record.click()
        page.get_by_test_id(re.compile("player")).wait_for()
        page.get_by_role("button", name="Score the recording").click()
        expect(result).to_contain_text("No English speech was heard")

    monkeypatch.setattr(gr.Blocks, "block_thread", visit)
    assert main(["demo", str(model), "--port", str(port), "--dtype", "float32"]) == 0
    assert [address for address in requests if not address.startswith((url, "blob:", "data:"))] == []
    assert uploads and not any(path.exists() for path in uploads)


def test_bad_input_gets_a_message(media_model, coded_speech, tmp_path):
    pipe = load_pipeline(media_model())
    (tmp_path / "a&b.mp4").write_bytes(b"no video")
    assert ">a&amp;b.mp4 is corrupt" in demo.show_recording(pipe, str(tmp_path / "a&b.mp4"))
    assert "no score" in demo.show_recording(pipe, str(write_media(tmp_path / "a.wav", silence(1))), "")
    assert "Type a sentence" in demo.show_sentence(pipe, " ")
    assert "Split the text" in demo.show_sentence(pipe, "good " * 501)


def test_the_page_says_when_voice_and_face_play_no_part(media_model, review):
    shown = demo.show_recording(load_pipeline(media_model({}, num_labels=6)), str(review))
    assert "from words</p>" in shown
    assert "learnt voice and face from features that cannot be computed here" in shown
    assert "<th>Voice" not in shown


def test_the_page_follows_the_targets(media_model, review):
    stars, mood = Target(low=1, high=5), Target("mood", "classes", ("calm", "cross"))
    shown = demo.show_recording(load_pipeline(media_model(targets=[stars, mood])), str(review))
    assert "bars run from 1 to 5" in shown
    assert re.search(r"<p>mood: calm \d+%, cross \d+%</p>", shown)
    shown = demo.show_recording(load_pipeline(media_model(targets=[mood])), str(review))
    assert "bars run from 0% to 100%" in shown
    assert re.search(r"<td>\d+% (calm|cross)</td>", shown)


def test_the_page_lists_what_was_left_out(media_model, review, tmp_path, monkeypatch):
    pipe = load_pipeline(media_model())
    monkeypatch.setattr(speaker, "find_faces", lambda *_: [])
    assert "no face was found" in demo.show_recording(pipe, str(review))
    monkeypatch.setattr(recognition, "identify", lambda samples: recognition.Identity("German", 0, 0))
    shown = demo.show_recording(pipe, str(write_media(tmp_path / "a.wav", say("furchtbar langweilig")[0])))
    assert "no score" in shown and "the speech is German" in shown


def test_a_segment_without_a_score_keeps_its_row(media_model, review, monkeypatch):
    pipe = load_pipeline(media_model())
    result = pipe(review, explain=True)
    result["timeline"][0] = {"start": 0, "end": 1, "text": "<?>", "score": None, "label": None}
    monkeypatch.setattr(type(pipe), "__call__", lambda *_, **__: result)
    shown = demo.show_recording(pipe, str(review))
    assert "&lt;?&gt;</td><td>none" in shown
    assert shown.count("<rect") == 1


def test_a_port_that_cannot_be_had(media_model, capsys):
    model = str(media_model())
    with socket.create_server((demo.HOST, 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            assert main(["demo", model, "--port", str(port)]) == 1
            assert re.search(f"error: .*{port}", capsys.readouterr().err)
