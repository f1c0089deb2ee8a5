"""Compares a text model in narrow types with its float form, on real sentences with padding.

    pip install 'tokenizers<1'
    python -m utils.text_accuracy minilm.onnx tokenizer.json sentences.tsv --exports

Each line of the file is a sentence, and after a tab its class if that is known. An encoder's
tokens are averaged under the mask into an embedding, whose cosine with float's is given. For a
classifier it is the share of float's answers that are kept. Float is ONNX Runtime on the file.
`python utils/export_models.py FOLDER --text HUB_NAME` writes a classifier and its tokenizer.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from graph_examples import jobs
from graph_examples.graph import Array
from graph_examples.model.description import Model

Feed = dict[str, Array]
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_OWN_RUNTIMES = {".onnx": "cpu", ".tflite": "litert"}


def encoded(tokenizer_file: str, sentences: Sequence[str], length: int) -> list[Feed]:
    """Give each sentence's inputs, cut or padded to `length` tokens."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_file)

    def fitted(values: list[int], count: int) -> Array:
        """A sentence that is cut keeps the token that ends it."""
        kept = [*values[: min(count, length) - 1], values[count - 1]]
        return np.pad(kept, (0, length - len(kept)))[None]

    return [
        {name: fitted(getattr(e, field), sum(e.attention_mask)) for name, field in _FIELDS.items()}
        for e in map(tokenizer.encode, sentences)
    ]


def answers(model: Model, target: str, feeds: Sequence[Feed], threads: int) -> Array:
    """Give each sentence's logits, or its embedding."""
    rows = []
    with jobs.prepare(model, target, threads=threads, fallback=False) as session:
        for feed in feeds:
            first = session.run(*(feed[x.name].astype(x.dtype) for x in model.inputs))[0]
            (row,) = model.graph.outputs[0].real(first)
            rows.append(row[feed["attention_mask"][0] == 1].mean(0) if row.ndim == 2 else row)
    return np.array(rows, np.float64)


def cosines(ours: Array, exact: Array) -> str:
    each = (ours * exact).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(exact, axis=1)
    return f"cosine {each.mean():.5f}, at worst {each.min():.5f}"


def kept_answers(ours: Array, exact: Array, labels: Sequence[str]) -> str:
    classes = ours.argmax(1)
    text = f"{100 * np.mean(classes == exact.argmax(1)):.2f} % of float's answers"
    return (
        f"{text}, {100 * np.mean(classes.astype(str) == labels):.2f} % right"
        if all(labels)
        else text
    )


def runs(model: Model, folder: Path | None) -> Iterator[tuple[str, Model, str]]:
    """Yield the model for `neon`, and with a folder each export for its format's own runtime."""
    yield "neon", model, "neon"
    for suffix, target in _OWN_RUNTIMES.items():
        if folder:
            jobs.export(model, path := folder / f"model{suffix}")
            yield f"{suffix} on {target}", jobs.load(path), target


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a float ONNX file")
    parser.add_argument("tokenizer", help="its tokenizer.json")
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--types", default="QASYMM8_SIGNED", help="besides F32")
    parser.add_argument("--tokens", type=int, default=64, help="with the padding (%(default)s)")
    parser.add_argument("--score", type=int, help="at most so many sentences")
    parser.add_argument("--exports", action="store_true", help="in ONNX Runtime and LiteRT too")
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    lines = args.sentences.read_text("utf-8-sig").splitlines()
    rows = [line.partition("\t") for line in lines if line.strip()][: args.score]
    sentences, labels = [row[0] for row in rows], [row[2].strip() for row in rows]
    feeds = encoded(args.tokenizer, sentences, args.tokens)
    inputs = onnx.load(args.model, load_external_data=False).graph.input
    shapes = {value.name: (1, args.tokens) for value in inputs}
    wide = jobs.load(args.model, input_shapes=shapes)
    exact = answers(wide, "cpu", feeds, args.threads)
    is_encoder = len(wide.outputs[0].shape) == 3

    def report(title: str, ours: Array) -> None:
        figures = cosines(ours, exact) if is_encoder else kept_answers(ours, exact, labels)
        print(f"{title:36}{figures}", flush=True)

    print(f"{len(feeds)} sentences of {args.tokens} tokens")
    report("F32, cpu", exact)
    for data_type in args.types.split(","):
        model = jobs.load(args.model, input_shapes=shapes, data_type=data_type)
        with tempfile.TemporaryDirectory() as folder:
            for title, form, target in runs(model, Path(folder) if args.exports else None):
                report(f"{data_type}, {title}", answers(form, target, feeds, args.threads))


if __name__ == "__main__":
    main()
