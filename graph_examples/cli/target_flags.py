"""The flags that choose where a model runs."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any, get_args

from graph_examples import api
from graph_examples.backends import TARGETS
from graph_examples.backends.base import ConvolutionMethod, TunerMode
from graph_examples.cli.flags import Toggle, choice, whole_number
from graph_examples.runtime import Session
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.notices import warn
from graph_examples.zoo.model import Model

target_name = choice(TARGETS, {"clvk": "cl"})


def add_target_arguments(parser: ArgumentParser, default: str = "neon") -> None:
    add = parser.add_argument_group("target").add_argument
    add("--target", type=target_name, default=default, help=f"{', '.join(TARGETS)} ({default})")
    add(
        "--threads",
        metavar="N",
        type=whole_number(0, MAX_THREADS),
        default=0,
        help="0, the default, is one for each big core",
    )
    add("--fallback", action=Toggle, default=True, help="let another target step in (on)")
    add(
        "--op-target",
        metavar="KIND=TARGET,...",
        type=_op_targets,
        action="extend",
        help="pin operator kinds or layer names, as in conv=cl,softmax=cpu",
    )
    add("--fast-math", action=Toggle, default=False, help="allow what trades accuracy for speed")
    add(
        "--convolution-method",
        metavar="METHOD",
        type=choice(get_args(ConvolutionMethod)),
        default="auto",
        help="auto (default), or direct, which never uses Winograd",
    )
    add("--isa", type=str.lower, help="hold neon to an instruction set, such as avx2")
    add = parser.add_argument_group("OpenCL").add_argument
    add("--device", metavar="TEXT", help="gpu, an index, part of a name, or Arm NN's backend")
    add(
        "--cl-tiles",
        metavar="FAMILY",
        type=str.lower,
        help="force tiles: midgard, bifrost, valhall, desktop, cpu",
    )
    add("--enable-cl-cache", action=Toggle, default=True, help="keep compiled kernels on disk (on)")
    add("--enable-tuner", action=Toggle, default=False, help="search for tiles on the device")
    add(
        "--tuner-mode",
        metavar="MODE",
        type=choice(get_args(TunerMode)),
        default="normal",
        help="Rapid, Normal (default) or Exhaustive",
    )
    add("--tuner-file", metavar="FILE", help="where the tuner's winners are read and kept")
    add("--mlgo-file", metavar="FILE", help="ignored, with a warning")


def open_session(model: Model, args: Namespace, **overrides: Any) -> Session:
    """`overrides` are arguments of `api.prepare`."""
    settings = {
        "target": args.target,
        "threads": args.threads,
        "fallback": args.fallback,
        "op_targets": dict(args.op_target or ()),
        "fast_math": args.fast_math,
        "convolution_method": args.convolution_method,
        "isa": args.isa,
        "device": args.device,
        "cl_tiles": args.cl_tiles,
        "cl_cache": args.enable_cl_cache,
        "tuner": args.enable_tuner,
        "tuner_mode": args.tuner_mode,
        "tuner_file": args.tuner_file,
    }
    if not overrides:
        _warn_ignored(args)
    return api.prepare(model, **settings | overrides)


def _warn_ignored(args: Namespace) -> None:
    if args.mlgo_file:
        warn(f"Ignoring {args.mlgo_file}: its heuristics are for Compute Library's kernels.")
    other = (getattr(args, "compare_with", None) or "").lower()
    targets = [args.target, *dict(args.op_target or ()).values(), other]
    if "cl" not in targets:
        for name in ("tuner_file", "cl_tiles", *["device"] * ("armnn" not in targets)):
            if value := getattr(args, name):
                warn(f"Ignoring {value}: --{name.replace('_', '-')} is for --target=cl.")


def _op_targets(text: str) -> list[tuple[str, str]]:
    pairs = [part.rpartition("=") for part in text.split(",")]
    if not all(name for name, _, _ in pairs):
        raise ArgumentTypeError(f"'{text}' is not of the form conv=cl,softmax=cpu")
    return [(name.strip(), target_name(target)) for name, _, target in pairs]
