"""Makes the texts, images and sounds with which a pack proves its encoder. They are the same every time."""

import wave
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

# Each starts with what it is there for, since a short run takes only the start.
TEXTS = (
    "the film was very good, and I would not have missed it for the world.",
    "BAD Service And A Slow Train: Nobody In London Was Happy With It!",
    "1,024 of the 36500 parcels (2.8%) came on 7 May at 9:45, for $19 each.",
    "Café owners in Zürich and São Paulo find the señor's façade naïve.",
    "东京 and 서울 are far apart, but ありがとう is soon learnt. Привет!",
    "🙂 don't   stop -- it's well-known; isn't it? #unbelievably @home",
    "What time is it?",
    "People say that this new book about water, work and family life is one of the best that they have ever read.",
)
# Widths and heights. Between them, cropping their middle leaves even and odd margins.
IMAGE_SIZES = ((320, 240), (187, 301), (256, 256), (97, 61), (411, 300))
_OTHER_RATES = (44_100, 8_000)


def write_images(folder: Path, sizes: Sequence[tuple[int, int]], mode: str = "RGB") -> None:
    """Writes a PNG file of each size, with smooth shades behind a few shapes that have sharp edges."""
    folder.mkdir()
    for number, (width, height) in enumerate(sizes):
        draw = np.random.RandomState(number).uniform
        y, x = np.mgrid[:height, :width, :1][:2] / max(width, height)
        pixels = 128 + 100 * np.sin(draw(-7, 7, 3) * x + draw(-7, 7, 3) * y + draw(0, 6, 3))
        for shape in range(8):
            across, down = np.abs(x - draw(0, x.max())), np.abs(y - draw(0, y.max()))
            distance = np.hypot(across, down) if shape % 2 else np.maximum(across, 2 * down)
            pixels = np.where(distance < draw(0.05, 0.2), draw(0, 200, 3) + 55 * y, pixels)
        Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(folder / f"{number}.png")


def sound_sizes(rate: int, length: int) -> list[tuple[int, int]]:
    """Returns the rates and lengths of sounds that fit a run's, and last a second at most. Two need resampling."""
    length = min(length, rate)
    shares = zip((rate, rate, *_OTHER_RATES), (1, 0.6, 0.9, 0.75), strict=True)
    return [(own, max(1, int(length * share * own / rate))) for own, share in shares]


def write_sounds(folder: Path, sizes: Sequence[tuple[int, int]]) -> None:
    """Writes a 16-bit WAV file of each rate and length, with a tone, a chirp, an offset and a little noise."""
    folder.mkdir()
    for number, (rate, length) in enumerate(sizes):
        time = np.arange(length) / rate
        tone, chirp = (
            np.sin(2 * np.pi * hertz * time) for hertz in (220 * (number + 1), 100 + 1500 * time / time[-1:].clip(1e-3))
        )
        noise = np.random.RandomState(number).uniform(-1, 1, length)
        samples = (0.5 * tone + 0.35 * chirp + 0.05 * noise + 0.05) / (number + 1)
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, rate, length, "NONE", ""))
            file.writeframes((samples * 2**15).astype(np.int16).tobytes())
