"""The `download` command."""

import shlex
from dataclasses import dataclass

from graph_examples import zoo
from graph_examples.cli.parser import Command, Invocation
from graph_examples.jobs.options import weight_files
from graph_examples.support.options import option, output_folder_option


@dataclass(frozen=True, kw_only=True)
class DownloadRequest:
    network: str = option("", "a name from `list`", "NETWORK", parse=str.lower, positional=True)
    output: str = output_folder_option("the folder to fill", "checkpoint")
    weights: str = option("pretrained", "pretrained, or a hub id", files=weight_files)


def run(request: DownloadRequest, invocation: Invocation) -> int:
    asked = request.network, request.output, request.weights
    saved = str(zoo.download(*asked, force=invocation.force))
    print(f"Saved the weights in {saved}. Copy that to the board, and run there:")
    print(f"python -m graph_examples.{request.network} --weights={shlex.quote(saved)}")
    invocation.json.write({"model": request.network, "output": saved})
    return 0


COMMAND = Command(DownloadRequest(), run)
