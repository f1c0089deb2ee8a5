"""The `kernels` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from graph_examples.backends.base import ConvolutionMethod, Options
from graph_examples.cli.flags import Toggle, choice, output_folder, whole_number
from graph_examples.cli.json_output import model_json, write_json
from graph_examples.cli.model_flags import add_model_arguments, load_model
from graph_examples.runtime.listing import assembly_listing, opencl_listing
from graph_examples.support.errors import InputError
from graph_examples.support.files import write_bytes
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.notices import warn


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=output_folder, required=True, help="gets the files"
    )
    add = parser.add_argument_group("target").add_argument
    add("--target", type=choice(("neon", "cl")), help="neon, or cl, the default with --gpu")
    add("--machine", metavar="NAME", type=str.lower, help="host (default), cortex-a76 and so on")
    add("--gpu", metavar="NAME", type=str.lower, help="mali-g610 and so on; else this machine's")
    add("--threads", metavar="N", type=whole_number(0, MAX_THREADS), default=0, help="to plan for")
    add("--fast-math", action=Toggle, default=False, help="allow what trades accuracy for speed")
    add(
        "--convolution-method",
        metavar="METHOD",
        type=choice(get_args(ConvolutionMethod)),
        default="auto",
        help="auto (default), or direct, which never uses Winograd",
    )
    add("--device", metavar="TEXT", help="without --gpu: gpu, an index, or part of a name")
    add("--cl-tiles", metavar="FAMILY", type=str.lower, help="force another family's tiles")


def run(args: Namespace) -> int:
    target = args.target or ("cl" if args.gpu else "neon")
    if target == "neon" and args.gpu:
        raise InputError("--gpu is for --target=cl. Name a processor with --machine.")
    options = Options(
        threads=args.threads,
        fast_math=args.fast_math,
        convolution_method=args.convolution_method,
        device=args.device,
        cl_tiles=args.cl_tiles,
    )
    model = load_model(args)
    if target == "cl":
        listing = opencl_listing(model.graph, args.gpu, options)
    else:
        listing = assembly_listing(model.graph, args.machine or "host", options)
    folder = Path(args.output)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in listing.files.items():
        write_bytes(folder / name, text.encode())
    if listing.elsewhere:
        warn(f"{len(listing.elsewhere)} layer(s), from '{listing.elsewhere[0]}', run elsewhere.")
    older = {p.name for p in folder.iterdir() if p.suffix in (".cl", ".s")} - set(listing.files)
    if older:
        warn(f"{folder} also holds {len(older)} kernel(s) from before. Give an empty folder.")
    print(
        f"Wrote {len(listing.files)} kernels of {model.name} in {model.data_type}, "
        f"for {listing.device}, to {folder}"
    )
    result = {
        "target": target,
        "device": listing.device,
        "output": args.output,
        "files": list(listing.files),
        "layers": listing.layers,
        "fallback_nodes": listing.elsewhere,
    }
    write_json(args, model_json(model) | result)
    return 0
