"""Generates the small datasets that dry_run_examples.py gives to public examples. The text means nothing."""

import io
import json
import random
import struct
import wave
import zlib
from pathlib import Path

SUBJECTS = ["The baker", "A young pilot", "My neighbour", "The old captain", "Our teacher", "A tired farmer", "Anna"]
VERBS = ["found", "painted", "sold", "carried", "repaired", "forgot", "opened", "borrowed"]
OBJECTS = ["a map", "the blue boat", "three chairs", "an empty box", "the garden gate", "a letter", "some bread"]
ENDINGS = ["today", "in Paris", "before the rain", "near the station", "after a long day at the market", "again"]
GERMAN = ["der", "Mann", "hat", "heute", "ein", "Boot", "im", "Garten", "gefunden", "und", "verkauft"]
CLASSES = ["red", "green", "blue"]
SAMPLING_RATE = 16_000


def sentence():
    return " ".join(random.choice(words) for words in (SUBJECTS, VERBS, OBJECTS, ENDINGS)) + "."


def paragraph():
    return " ".join(sentence() for _ in range(random.randint(1, 3)))


def turn(role):
    return [{"role": role, "content": sentence()}]


def tagged(_index):
    subject, rest = random.choice(SUBJECTS).split(), f"{random.choice(VERBS)} {random.choice(OBJECTS)} in".split()
    tags = ["B-PER"] + ["I-PER"] * (len(subject) - 1) + ["O"] * len(rest) + ["B-LOC"]
    return {"tokens": [*subject, *rest, "Paris"], "ner_tags": tags}


def question(index):
    answer, before = random.choice(OBJECTS), f"{paragraph()} Peter bought "
    answers = {"text": [answer], "answer_start": [len(before)]}
    return {"id": str(index), "question": "What did Peter buy?", "context": f"{before}{answer}.", "answers": answers}


def choice(index):
    endings = {f"ending{number}": f"{random.choice(VERBS)} {random.choice(OBJECTS)}." for number in range(4)}
    return {"sent1": sentence(), "sent2": random.choice(SUBJECTS), **endings, "label": index % 4}


def ranking(_index):
    answers = {key: {"from": "gpt", "value": sentence()} for key in ("chosen", "rejected")}
    return {"conversations": [{"from": "human", "value": sentence()}], **answers}


# Each makes one row from its index.
ROWS = {
    "text": lambda _: {"text": paragraph()},
    "pairs": lambda index: {"sentence1": sentence(), "sentence2": sentence(), "label": index % 2, "idx": index},
    "translations": lambda _: {"translation": {"en": sentence(), "de": " ".join(random.sample(GERMAN, 7))}},
    "tagged": tagged,
    "questions": question,
    "choices": choice,
    "chats": lambda _: {"messages": turn("user") + turn("assistant")},
    "prompts": lambda _: {"prompt": turn("user")},
    "preferences": lambda _: {"prompt": turn("user"), "chosen": turn("assistant"), "rejected": turn("assistant")},
    "feedback": lambda index: {"prompt": turn("user"), "completion": turn("assistant"), "label": index % 2 == 0},
    "instructions": lambda _: {"instruction": sentence(), "input": "", "output": sentence()},
    "similarities": lambda _: {"sentence1": sentence(), "sentence2": sentence(), "score": round(random.random(), 2)},
    "triplets": lambda _: {"anchor": sentence(), "positive": sentence(), "negative": sentence()},
}
# Scripts for GLUE read the names of the labels from the dataset's card.
PAIR_FEATURES = [
    {"name": "sentence1", "dtype": "string"},
    {"name": "sentence2", "dtype": "string"},
    {"name": "label", "dtype": {"class_label": {"names": {"0": "not_equivalent", "1": "equivalent"}}}},
    {"name": "idx", "dtype": "int32"},
]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_lines(path, rows):
    write(path, "".join(f"{json.dumps(row)}\n" for row in rows))


def png(width, height):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    pixels = b"".join(b"\0" + random.randbytes(3) * width for _ in range(height))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")


def noise(seconds):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, SAMPLING_RATE, 0, "NONE", ""))
        file.writeframes(random.randbytes(2 * int(seconds * SAMPLING_RATE)))
    return content.getvalue()


def images(folder, split, count):
    for index in range(count):
        write(folder / split / CLASSES[index % len(CLASSES)] / f"{index}.png", png(64, 48))


def speech(folder, split, count):
    for index in range(count):
        write(folder / split / f"{index}.wav", noise(random.uniform(1.5, 2)))
    # CTC needs more frames than letters, so the transcripts are short.
    rows = ({"file_name": f"{index}.wav", "text": random.choice(OBJECTS)} for index in range(count))
    write_lines(folder / split / "metadata.jsonl", rows)


def image_chats(folder, split, count):
    for index in range(count):
        write(folder / split / f"{index}.png", png(256, 32))  # a flat image is cut into few tiles
    rows = ({"file_name": f"{index}.png", **ROWS["chats"](index)} for index in range(count))
    write_lines(folder / split / "metadata.jsonl", rows)


def wikitext(folder, split, count):
    """Text with blank lines up to the 500 rows that an example selects before it drops the blank ones."""
    write_lines(folder / f"{split}.json", ({"text": sentence() if index < count else ""} for index in range(500)))


def llama_factory(folder, split, count):
    """The datasets that LLaMA-Factory's example configs name."""
    if split != "train":
        return
    makers = {"identity": ROWS["instructions"], "alpaca_en_demo": ROWS["instructions"], "dpo_en_demo": ranking}
    for name, maker in makers.items():
        write(folder / f"{name}.json", json.dumps([maker(index) for index in range(count)]))
    described = {name: {"file_name": f"{name}.json"} for name in makers}
    columns = {"messages": "conversations", "chosen": "chosen", "rejected": "rejected"}
    described["dpo_en_demo"] |= {"ranking": True, "formatting": "sharegpt", "columns": columns}
    write(folder / "dataset_info.json", json.dumps(described))


# Each writes one split of a dataset that is more than a file of rows.
LAYOUTS = {
    "images": images,
    "speech": speech,
    "image-chats": image_chats,
    "wikitext": wikitext,
    "llama-factory": llama_factory,
}


def generate(root, name, kind, train_rows, held_out_rows):
    """Write a dataset below the root. Its name is FOLDER, or FOLDER:CONFIG where a script names a config too."""
    random.seed(name)
    path, _, config = name.partition(":")
    folder = Path(root, path)
    for split, count in {"train": train_rows, "validation": held_out_rows, "test": held_out_rows}.items():
        if kind in LAYOUTS:
            LAYOUTS[kind](folder, split, count)
        else:
            write_lines(folder / f"{split}.json", map(ROWS[kind], range(count)))
    if config:
        files = {"train": "train", "validation": "validation", "dev": "validation", "test": "test"}
        splits = [{"split": split, "path": f"{file}.json"} for split, file in files.items()]
        card = {"configs": [{"config_name": config, "data_files": splits}]}
        if kind == "pairs":
            card["dataset_info"] = [{"config_name": config, "features": PAIR_FEATURES}]
        write(folder / "README.md", f"---\n{json.dumps(card)}\n---\n")
