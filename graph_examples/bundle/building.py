"""Joins a bundle's data, program, library and sources."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from accessors.decoding.decoders import Detector
from graph_examples.backends.compiler import Compiler
from graph_examples.backends.native import sources
from graph_examples.backends.native.data_file import VERSION, Content
from graph_examples.backends.native.host_part import HostPart
from graph_examples.backends.native.model_file import NativeModel
from graph_examples.backends.native.programs import KERNELS, LIBRARY, NetworkCode
from graph_examples.backends.native.toolchain import Toolchain, require_zig
from graph_examples.bundle.answers import add_decoder
from graph_examples.bundle.division import bundled_decoder, divide, optimized_for
from graph_examples.bundle.example import example
from graph_examples.bundle.golden_file import Golden, golden_file
from graph_examples.frames.fitting import Fitting
from graph_examples.graph.guards import Check, lift_guards
from graph_examples.graph.state import lift_state
from graph_examples.model.answers import shown_labels
from graph_examples.model.description import Model
from graph_examples.model.feeding import fittings
from graph_examples.support.errors import InputError

PROGRAM = "run"
MANIFEST = "bundle.json"
FORMAT = "graph_examples.bundle"


class BundleBuilder:
    """Compiles a model, or refuses it, and then makes each kind of file when asked.

    `graph` is what the bundle runs at first. The nodes of `division.left` are not among it.
    `refusal` says why it takes no pictures, if it takes none.
    """

    def __init__(
        self,
        model: Model,
        compiler: Compiler,
        name: str | None = None,
        min_score: float | None = None,
    ) -> None:
        require_zig()
        self.compiler, self.name = compiler, sources.identifier(name or model.name)
        self.division = divide(model.graph)
        stated = lift_state(self.division.bundled)
        unguarded, guards = lift_guards(stated.graph)
        optimised, part = optimized_for(unguarded, compiler)
        self.recurrence = stated.with_layers_of(optimised)
        self.graph = self.recurrence.first_run()
        self._model = replace(model, graph=self.graph)
        compiled, host = compiler.compile(part), HostPart(compiler)
        self._fittings, self.refusal = _frames_taken(self._model, guards)
        host.add_pictures(self.graph, compiled, self._fittings, self.refusal)
        self.decoder = bundled_decoder(model, self.division, min_score)
        add_decoder(host, model, self.decoder)
        self._native = NativeModel(
            self.recurrence.graph, compiled, compiler, guards, stated.initial, host
        )
        assembly = self._native.assembly
        self._code = NetworkCode(compiler.architecture, compiler.target, assembly, self.name)

    def pipeline_json(self) -> dict[str, object]:
        """Say how the bundle fits its pictures, and which answers it gives."""
        model, decoder = self._model, self.decoder
        fit = model.preprocessing if self._fittings else None
        unstated = "preprocessor", "quantization"
        return {
            "preprocessing": fit and {k: v for k, v in vars(fit).items() if k not in unstated},
            "task": model.task,
            "head": model.head,
            "min_score": decoder.min_score if isinstance(decoder, Detector) else None,
            "labels": list(shown_labels(model)) or None,
        }

    def runnable(self, golden: Golden) -> dict[str, Content]:
        """Make `run`, and the files that it needs."""
        native = self._native
        checks = golden_file(
            self._model,
            self._fittings,
            self.decoder,
            golden,
            native.part,
            self.compiler,
            native.calls,
        )
        return {
            PROGRAM: [self._code.link(*LIBRARY, "src/program/")],
            "model.bin": native.calls.content,
            "weights.bin": native.weights.content,
            "golden.bin": checks.content,
        }

    def for_developers(self) -> dict[str, Content]:
        """Make the library, which is for glibc as most compilers are, and all the sources."""
        toolchain = Toolchain(self.compiler.architecture, is_static=False)
        objects = self._code.objects(toolchain, *LIBRARY)
        files = {path: text.encode() for path, text in self._code.sources().items()}
        task = self._model.task if self.decoder else None
        takes_one_frame = len(self._fittings) == len(self.graph.inputs) == 1
        files["example.c"] = example(self.name, takes_one_frame, task).encode()
        files[f"lib/lib{self.name}_network.a"] = toolchain.archive(objects)
        if KERNELS in objects:
            files[KERNELS] = objects[KERNELS]
        return {path: [content] for path, content in files.items()}


def _frames_taken(model: Model, guards: Sequence[Check]) -> tuple[dict[int, Fitting], str]:
    """Give the fitting of each picture input, or none and the reason."""
    try:
        found = fittings(model)
    except InputError as error:
        return {}, str(error)
    read_as_given = {*model.graph.outputs, *(guard.tensor for guard in guards)}
    if any(model.graph.inputs[place] in read_as_given for place in found):
        return {}, f"{model.name} checks or returns its picture. Give it as a tensor instead."
    return found, ""


def with_manifest(files: Mapping[str, Content], facts: Mapping[str, object]) -> dict[str, Content]:
    """Add the file that describes a bundle and lists its files."""
    manifest = {"format": FORMAT, "version": VERSION, **facts, "files": sorted(files)}
    return {**files, MANIFEST: [json.dumps(manifest, indent=1).encode() + b"\n"]}
