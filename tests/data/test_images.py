import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from modellens.data import downloads, images, read_images


def colour_of(image, path, **options):
    image.save(path, **options)
    return (255 * read_images([path], 4)[0].mean((1, 2))).tolist()


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("L", (9, 5), 77), "a.png", [77] * 3),
        (Image.new("1", (9, 5), 1), "a.png", [255] * 3),
        (Image.new("RGB", (9, 5), (10, 20, 30)).quantize(), "a.gif", [10, 20, 30]),
        (Image.new("RGBA", (9, 5), (255, 0, 0, 0)), "a.png", [255] * 3),
        (Image.new("LA", (9, 5), (0, 128)), "a.png", [127] * 3),
        (Image.new("CMYK", (9, 5), (255, 0, 0, 0)), "a.jpg", [0, 255, 255]),
        (Image.fromarray(np.full((5, 9), 32768, np.uint16)), "a.png", [128] * 3),
        (Image.new("F", (9, 5), 0.25), "a.tiff", [64] * 3),
    ],
)
def test_every_ordinary_mode(tmp_path, image, name, expected):
    assert colour_of(image, tmp_path / name) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("name", "bands", "options"),
    [
        ("a.png", 1, []),
        ("a.tif", 1, []),
        ("a.pgm", 1, []),
        ("a.png", 3, []),
        ("a.tif", 3, []),
        ("a.tif", 3, [cv2.IMWRITE_TIFF_COMPRESSION, 1]),
    ],
)
def test_every_level_of_a_16_bit_image_survives(tmp_path, name, bands, options):
    values = np.random.default_rng(0).integers(4096, size=(8, 8, bands), dtype="uint16")
    cv2.imwrite(str(tmp_path / name), values[..., ::-1], options)
    with pytest.warns(UserWarning, match=r"only 6\.\d% of full brightness"):
        x = read_images([tmp_path / name], 8)
    assert ((65535 * x[0]).round().permute(1, 2, 0).numpy() == values).all()
    assert torch.equal(pickle.loads(pickle.dumps(x))[:], x[:])


def test_16_bit_colour_is_laid_on_white_and_made_grey(tmp_path):
    half_clear_red = np.full((4, 4, 4), [0, 0, 65535, 32768], np.uint16)
    cv2.imwrite(str(tmp_path / "a.png"), half_clear_red)
    grey = read_images([tmp_path / "a.png"], 2, channels=1)[0]
    assert grey.numpy() == pytest.approx(0.299 + 0.701 / 2, abs=1e-4)


@pytest.mark.parametrize("chunk", [1, 256])
def test_8_bit_images_keep_their_values_beside_16_bit_ones(
    tmp_path, picture, monkeypatch, chunk
):
    monkeypatch.setattr(images, "CHUNK", chunk)
    Image.fromarray(np.full((4, 4), 300, np.uint16)).save(tmp_path / "deep.png")
    files = [picture(tmp_path / "a.png", 51), tmp_path / "deep.png"]
    assert read_images(files[:1], 4).raw(0).dtype == torch.uint8
    corners = read_images(files, 4)[:][:, 0, 0, 0]
    assert corners.tolist() == pytest.approx([0.2, 300 / 65535])


def test_spilled_images_can_keep_their_precision():
    x = torch.rand(3, 1, 4, 4)
    assert torch.equal(images.spill(x.split(2), precise=True)[:], x)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: bytes(4),
        lambda content: content[:-9],
        lambda content: content + b"more",
        lambda content: bytes(len(content)),
        lambda content: b"\7" + content[1:],
    ],
)
def test_a_damaged_cache_is_made_anew(tmp_path, picture, damage):
    files = [picture(tmp_path / "a.png")]
    first = read_images(files, 8)
    right, cache = first[:], first.store.file
    cache.write_bytes(damage(cache.read_bytes()))
    assert torch.equal(read_images(files, 8)[:], right)


def test_a_palettes_transparent_colour_becomes_white(tmp_path):
    image = Image.new("RGB", (4, 4), "red").quantize()
    assert colour_of(image, tmp_path / "a.png", transparency=0) == [255] * 3


def test_photographs_are_turned_upright(tmp_path):
    pixels, exif = np.zeros((32, 32), np.uint8), Image.Exif()
    pixels[:, :16], exif[0x0112] = 255, 6  # the left side is really the top
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    x = read_images([tmp_path / "a.jpg"], 8, channels=1)[0][0]
    assert x[:3].min() > 0.9
    assert x[5:].max() < 0.1


def test_one_error_names_every_bad_file_and_nothing_is_cached(tmp_path, picture):
    good = picture(tmp_path / "good.png", size=(300, 300))
    (tmp_path / "half.png").write_bytes(good.read_bytes()[:200])
    (tmp_path / "text.png").write_text("hello")
    Image.new("F", (4, 4), 900.0).save(tmp_path / "wild.tiff")
    names = ["good.png", "gone.png", "half.png", "text.png", "wild.tiff"]
    pattern = r"gone.png \(No such.*half.png.*text.png \(not an image.*no known range"
    with pytest.raises(ValueError, match=pattern):
        read_images([tmp_path / name for name in names], 8)
    assert not list(downloads.cache_folder().rglob("*.*"))


def test_a_vast_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 13100 13100 255\n")
    with pytest.raises(ValueError, match="more than 170 million pixels"):
        read_images([tmp_path / "a.ppm"], 8)


def test_files_are_decoded_once_and_again_if_anything_changes(
    tmp_path, picture, monkeypatch
):
    files = [picture(tmp_path / "a.png"), picture(tmp_path / "b.png", 0, size=(9, 50))]
    calls, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *a: calls.append(a) or decode(*a))
    first = read_images(files, 8)
    assert torch.equal(read_images(files, 8)[:], first[:])
    assert len(calls) == 2
    assert read_images(files, (8, 9)).shape == (2, 3, 8, 9)
    assert torch.equal(read_images(files[::-1], 8)[0], first[1])
    picture(files[1], 255)
    assert read_images(files, 8)[1].min() == 1


def test_another_process_gets_the_caches_name_and_not_its_content(tmp_path, picture):
    x = read_images([picture(tmp_path / "a.png")] * 4, 128)
    assert len(pickle.dumps(x)) < 2000
    assert torch.equal(pickle.loads(pickle.dumps(x))[:], x[:])


def test_two_processes_fill_one_cache_at_once(tmp_path, picture):
    for i in range(250):
        picture(tmp_path / f"{i:03}.png", i)
    code = (
        "import sys, pathlib; from modellens.data import read_images;"
        "files = sorted(pathlib.Path(sys.argv[1]).glob('*.png')); print(flush=True);"
        "input(); x = read_images(files, 256);"
        "assert (255 * x[:][:, 0, 0, 0]).round().tolist() == list(range(250))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    both = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) for _ in "ab"
    ]
    for process in both:
        process.stdout.readline()
    for process in both:  # both are ready, so they start together
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [process.communicate() and process.returncode for process in both] == [0, 0]
    assert len(list((downloads.cache_folder() / "images").iterdir())) == 1
