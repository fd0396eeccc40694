import json

import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from sics import InputError
from sics.eval.bench.compare.prompts import find_prompts, without_triggers
from sics.output_folders import read_outputs

PROMPT = "a dog on a café's roof"
A1111 = f"{PROMPT}\nNegative prompt: blurry\nSteps: 20, Sampler: Euler a"
COMFYUI = {
    "7": {"inputs": {"text": "blurry", "clip": ["4", 1]}},
    "3": {"inputs": {"negative": ["7", 0], "positive": ["9", 0], "seed": 1}},
    "9": {"inputs": {"negative": ["7", 0], "conditioning": ["6", 0], "guidance": 3.5}},
    "6": {"inputs": {"text": ["5", 0], "clip": ["4", 1]}},
    "5": {"inputs": {"value": PROMPT}},
    "4": {"inputs": {"ckpt_name": "model.safetensors"}},
}


def write(folder, *names, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(folder / name, **options)


def prompts_in(folder, listed=None):
    models = {}
    for file in read_outputs(folder, {"dog": []}).files:
        models.setdefault(file.model, []).append(file)
    found = find_prompts(models, [folder], listed)
    return {path.relative_to(folder).as_posix(): prompt.text for path, prompt in found.items()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dog/0.txt", f"\ufeff{PROMPT}\r\n"),
        ("metadata.jsonl", json.dumps({"file_name": "dog/0.png", "text": PROMPT})),
        ("dog/metadata.csv", f"File Name;Prompt\r\n0.png;{PROMPT}\r\nother.png;no"),
    ],
)
def test_a_prompt_is_found_in_a_file_near_the_image(name, text, tmp_path):
    write(tmp_path, "dog/0.png", "dog/1.png")
    (tmp_path / name).write_text(text)
    assert prompts_in(tmp_path) == {"dog/0.png": PROMPT}


@pytest.mark.parametrize(
    ("key", "text", "prompt"),
    [
        ("parameters", A1111, PROMPT),
        ("prompt", json.dumps(COMFYUI), PROMPT),
        ("prompt", json.dumps({"1": {"inputs": {"positive": ["1", 0]}}}), None),
        ("prompt", '{"cut off', None),
        ("parameters", "Steps: 20, Sampler: Euler a", None),
    ],
)
def test_a_prompt_is_found_inside_a_png_file(key, text, prompt, tmp_path):
    (info := PngInfo()).add_text(key, text)
    write(tmp_path, "0.png", pnginfo=info)
    assert prompts_in(tmp_path).get("0.png") == prompt


def test_a1111_writes_a_comment_into_other_formats(tmp_path):
    exif = Image.Exif()
    comment = b"UNICODE\0" + A1111.encode("utf-16-be")
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
    write(tmp_path, "0.jpg", "1.webp", exif=exif)
    assert prompts_in(tmp_path) == {"0.jpg": PROMPT, "1.webp": PROMPT}


def test_a_list_follows_the_numbers_in_the_names_even_where_an_image_is_missing(tmp_path):
    names = [f"run_{step:06}_{n:02}_2026010203040{n}_42.png" for step in (1, 2) for n in range(3)]
    write(tmp_path / "out", *names[:3], *names[4:])
    (listed := tmp_path / "list.txt").write_text(
        "# samples\nfirst --w 512 --n bad\n\nsecond\nthird"
    )
    found = prompts_in(tmp_path / "out", listed)
    assert [*found.values()] == ["first", "second", "third", "second", "third"]
    listed.write_text("first\nsecond")
    with pytest.raises(InputError, match=r"has 2 prompts, and .* has 3 images"):
        prompts_in(tmp_path / "out", listed)
    (table := tmp_path / "list.csv").write_text("file_name,prompt\nabsent.png,first")
    with pytest.raises(InputError, match="no prompt for any image"):
        prompts_in(tmp_path / "out", table)


@pytest.mark.parametrize(
    "trigger", ["sks", "ohwx", "TOK", "[V]", "S*", "<s0><s1>", "p3r5on", "zwx", "mytoken", ""]
)
def test_a_trigger_word_does_not_matter(trigger):
    prompts = [f"A {trigger} dog, (swimming:1.2) <lora:dog:0.8>", f"a {trigger} dog on a treadmill"]
    plain = without_triggers(prompts, {"a", "dog", "on"}.__contains__)
    assert [*plain.values()] == ["a dog swimming", "a dog on a treadmill"]


def test_a_list_is_not_matched_to_the_seeds(tmp_path):
    (listed := tmp_path / "list.txt").write_text("first\nsecond")
    for folder, name in enumerate(["seed{}_prompt{}", "seed{}_{}", "{}_{}"]):
        write(tmp_path / str(folder), *(name.format(s, p) + ".png" for s in "01" for p in "01"))
    for folder in "01":
        assert [*prompts_in(tmp_path / folder, listed).values()] == ["first", "second"] * 2
    with pytest.raises(InputError, match="do not tell which prompt"):
        prompts_in(tmp_path / "2", listed)


def test_a_name_is_a_prompt_although_other_models_have_numbers(tmp_path):
    write(tmp_path, "a/0.png", "a/1.png", "a/2.png", "b/dog_on_the_beach.png")
    assert prompts_in(tmp_path) == {"b/dog_on_the_beach.png": "dog on the beach"}
