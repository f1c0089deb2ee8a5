"""The `export` command."""

from argparse import ArgumentParser, Namespace

from graph_examples import api
from graph_examples.cli.json_output import model_json, write_json
from graph_examples.cli.model_flags import add_model_arguments, load_model
from graph_examples.formats import check_writable_format


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help=".onnx, .tflite, .tosa or .nnpkg"
    )


def run(args: Namespace) -> int:
    check_writable_format(args.output)
    model = load_model(args)
    api.export(model, args.output)
    print(f"Wrote {model.name} as {model.data_type} to {args.output}")
    write_json(args, model_json(model) | {"output": args.output})
    return 0
