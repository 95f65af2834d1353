"""The playground, in Chromium, against a real service."""

import shutil
import subprocess

import pillow_heif
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from support.images import ROOT, SAMPLES, decode_image, encode_base64, encode_image
from support.notices import NOTICE_LINES, render_notice

expect.set_options(timeout=60_000)

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
on_both_devices = pytest.mark.parametrize("page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True)
on_phone = pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(request, browser, service):
    """Fails the test on a script error, or on a request to any host but the loopback address."""
    page, failures = browser.new_page(**getattr(request, "param", DESKTOP)), []
    local_prefixes = ("http://127.0.0.1:", "data:", "blob:")
    page.on("pageerror", lambda error: failures.append(error))
    page.on("request", lambda request: request.url.startswith(local_prefixes) or failures.append(request.url))
    page.goto(service.url)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.close()
    assert failures == []


def upload_file(page, data, name="upload"):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": data})


def open_sample(page, name):
    page.click(f"[data-name='{name}']")
    wait_until_idle(page)


def wait_until_idle(page):
    expect(page.locator("#command")).to_be_visible()
    expect(page.locator("#status")).to_be_hidden()


def get_point(page, selector, x_fraction=0.5, y_fraction=0.5):
    box = page.locator(selector).bounding_box()
    return box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_finger(page, start, end):
    session = page.context.new_cdp_session(page)
    for step in range(7):
        x, y = (first + (last - first) * step / 6 for first, last in zip(start, end, strict=True))
        event = {"type": "touchMove" if step else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", event)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def run_curl_command(page, directory):
    return subprocess.run(page.inner_text("#curl"), shell=True, cwd=directory, capture_output=True).returncode


def test_sample_shows_text_stages_download_and_curl_command(page, tmp_path):
    open_sample(page, "sign.png")
    expect(page.locator("#text")).to_have_text("Harbour")
    expect(page.locator("#steps .prior").nth(1)).to_be_visible()
    with page.expect_download() as download:
        page.click("#download")
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    assert run_curl_command(page, tmp_path) == 0
    sizes = {decode_image(path.read_bytes()).size for path in (download.value.path(), tmp_path / "enhanced.png")}
    assert sizes == {tuple(4 * side for side in decode_image((SAMPLES / "sign.png").read_bytes()).size)}

    page.context.grant_permissions(["clipboard-read"])
    page.click("#copy-curl")
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("#curl")


def test_comparison_follows_slider_and_divider(page):
    open_sample(page, "sign.png")

    def get_visible_image_id(x_fraction):
        return page.evaluate("point => document.elementFromPoint(...point).id", get_point(page, "#before", x_fraction))

    page.fill("#slider", "100")  # The end that is labeled "After".
    assert (get_visible_image_id(0.1), get_visible_image_id(0.9)) == ("after", "after")
    drag_mouse(page, get_point(page, "#divider"), get_point(page, "#before", 0.3))
    expect(page.locator("#slider")).to_have_value("30")
    assert (get_visible_image_id(0.1), get_visible_image_id(0.9)) == ("after", "before")


def test_drawn_box_is_read_and_curl_command_saves_only_images(page, tmp_path):
    open_sample(page, "notice.png")
    drag_mouse(page, get_point(page, "#photo", 0.005, 0.01), get_point(page, "#photo", 0.67, 0.21))
    expect(page.locator("#text")).to_have_text("Ferry timetable")

    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/notice.png").write_text("not an image")
    assert run_curl_command(page, tmp_path) != 0
    assert not (tmp_path / "enhanced.png").exists()
    shutil.copy(SAMPLES / "notice.png", tmp_path / "samples")
    assert run_curl_command(page, tmp_path) == 0
    width, height = decode_image((tmp_path / "enhanced.png").read_bytes()).size
    expect(page.locator("#facts")).to_contain_text(f"{width}×{height}")


def test_box_is_added_moved_resized_and_removed_by_keyboard(page):
    open_sample(page, "notice.png")
    page.press("#add-box", "Enter")
    wait_until_idle(page)
    before = page.locator("#box").bounding_box()
    with page.expect_request(lambda request: "region=" in request.url):
        for key in ("ArrowUp", "ArrowLeft", "Shift+ArrowRight", "Shift+ArrowDown"):
            page.keyboard.press(key)
    after = page.locator("#box").bounding_box()
    assert [after[name] < before[name] for name in ("x", "y")] == [True, True]
    assert [after[name] > before[name] for name in ("width", "height")] == [True, True]
    page.keyboard.press("Escape")
    expect(page.locator("#box")).to_be_hidden()


@on_phone
def test_touch_scrolls_on_photo_and_resizes_on_handles(page):
    open_sample(page, "notice.png")
    page.tap("#add-box")
    for edges, target in (("left top", (-0.02, -0.04)), ("right bottom", (0.68, 0.23))):
        wait_until_idle(page)
        drag_finger(page, get_point(page, f"[data-edges='{edges}']"), get_point(page, "#photo", *target))
    expect(page.locator("#text")).to_have_text("Ferry timetable")
    expect(page.locator("#text")).to_be_in_viewport(ratio=1)

    box_style, scroll_y = page.get_attribute("#box", "style"), page.evaluate("scrollY")
    drag_finger(page, get_point(page, "#photo", 0.8, 0.9), get_point(page, "#photo", 0.85, 0.1))
    page.wait_for_function("start => scrollY > start", arg=scroll_y)
    assert page.get_attribute("#box", "style") == box_style


@on_both_devices
def test_photo_shows_detected_lines_and_composite(page):
    upload_file(page, encode_image(render_notice(size=(560, 900)), "JPEG", quality=90))
    expect(page.locator("#lines span")).to_have_text(NOTICE_LINES)
    expect(page.locator("#after")).to_be_visible()
    assert decode_image(page.get_attribute("#after", "src").partition(",")[2]).size == (1120, 1800)

    photo_height = page.locator("#photo").bounding_box()["height"]
    assert photo_height < 0.6 * page.viewport_size["height"]
    page.locator("#outlines polygon").nth(1).click()
    expect(page.locator("#text")).to_have_text(NOTICE_LINES[1])
    expect(page.locator("#text")).to_be_in_viewport(ratio=1)
    page.click("#zoom-in")
    assert page.locator("#photo").bounding_box()["height"] == pytest.approx(2 * photo_height, abs=1)
    expect(page.locator("#outlines .selected")).to_be_in_viewport()


@pytest.mark.parametrize("image_format", ["WEBP", "JPEG", "TIFF", "HEIF"])
def test_photo_is_displayed_in_the_orientation_of_its_regions(page, image_format):
    pillow_heif.register_heif_opener()
    upright = Image.open(SAMPLES / "notice.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    quality = {} if image_format == "TIFF" else {"quality": 98}
    upload_file(page, encode_image(upright.rotate(90, expand=True), image_format, exif=exif.tobytes(), **quality))
    wait_until_idle(page)
    assert page.eval_on_selector("#photo", "image => [image.naturalWidth, image.naturalHeight]") == list(upright.size)
    drag_mouse(page, get_point(page, "#photo", 0.005, 0.01), get_point(page, "#photo", 0.67, 0.21))
    expect(page.locator("#text")).to_have_text("Ferry timetable")


def test_dropped_and_pasted_file_names_stay_text(page):
    script = """([data, name, isDrop]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.fromBase64(data)], name));
        const drop = new DragEvent("drop", {dataTransfer: transfer});
        document.dispatchEvent(isDrop ? drop : new ClipboardEvent("paste", {clipboardData: transfer}));
    }"""
    for index, is_drop in enumerate((True, False)):
        page.evaluate(script, [encode_base64((SAMPLES / "sign.png").read_bytes()), f"<b>it's</b>{index}.png", is_drop])
        expect(page.locator("#curl")).to_contain_text(f"@'<b>it'\\''s</b>{index}.png'")


@on_phone
def test_reopened_file_hides_old_result_and_recovers_from_network_failure(page):
    page.set_input_files("#file", SAMPLES / "sign.png")
    expect(page.locator("#text")).to_have_text("Harbour")
    assert page.input_value("#file") == ""  # So that the browser reports the same file again.

    page.route("**/v1/*", lambda route: route.abort())
    page.select_option("[name=scale]", "2")
    expect(page.locator("#message")).to_contain_text("Cannot reach the service")
    expect(page.locator("#retry")).to_be_in_viewport(ratio=1)
    expect(page.locator("#result")).to_be_hidden()
    page.unroute("**/v1/*")

    pending_routes = []
    page.route("**/v1/*", lambda route: pending_routes.append(route), times=1)
    page.click("#retry")
    expect(page.locator("#message")).to_have_text("Reading…")
    expect(page.locator("#result")).to_be_hidden()
    while not pending_routes:
        page.wait_for_timeout(10)
    pending_routes[0].continue_()
    expect(page.locator("#result")).to_be_visible()


@on_phone
def test_missing_and_wrong_api_keys_are_explained(page, restricted_service):
    page.goto(restricted_service.url)
    page.click("[data-name='sign.png']")
    expect(page.locator("#message")).to_contain_text("needs an API key")
    expect(page.locator("#key")).to_be_in_viewport(ratio=1)
    for key, selector, expected in (("wrong", "#message", "rejected"), (" alice-key ", "#text", "Harbour")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator(selector)).to_contain_text(expected)
    assert "$TPGSR_API_KEY" in page.inner_text("#curl")
    assert "alice-key" not in page.inner_text("#curl")


@on_phone
def test_unusable_input_gets_advice_instead_of_text(page):
    upload_file(page, b"%PDF-1.7")
    expect(page.locator("#message")).to_contain_text("is a PDF")
    expect(page.locator("#message")).to_be_in_viewport(ratio=1)

    upload_file(page, encode_image(Image.new("RGB", (120, 32), "gray")))
    expect(page.locator("#advice")).to_contain_text("No text found")
    expect(page.locator("#advice")).to_be_in_viewport(ratio=1)

    def lower_confidence(route):
        body = route.fetch().json()
        body["results"][0]["confidence"] = 0.004
        route.fulfill(json=body)

    page.route("**/v1/enhance?*explain*", lower_confidence)
    page.click("[data-name='sign.png']")
    expect(page.locator("#advice")).to_contain_text("Not readable. The best guess, “Harbour”")
    expect(page.locator("#text")).to_be_empty()
