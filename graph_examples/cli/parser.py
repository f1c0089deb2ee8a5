"""Makes flags of a request's declared options, and a typed request of a command line.

Flags are read as Compute Library reads them: names ignore case and are never abbreviated, and a
toggle may take true or false. No other module sees argparse.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NoReturn, TypeVar

from graph_examples import __version__
from graph_examples.cli.json_output import JsonOptions
from graph_examples.support.errors import InputError
from graph_examples.support.options import Option, default_flag, filled, offered_options

Request = TypeVar("Request")
_TRUTH = {"true": True, "false": False, "1": True, "0": False}
_COMMAND = "command name"  # No field can be called this.


@dataclass(frozen=True)
class Invocation:
    """What a command is told beside its request."""

    program: str
    json: JsonOptions
    given: frozenset[str] = frozenset()  # The names of the options that the command line holds.

    @property
    def force(self) -> bool:
        return self.json.force


@dataclass(frozen=True)
class Command(Generic[Request]):
    """A command: its request with every default, and the function that carries one out.

    `settle` gets a parsed request and the words that no flag took, and returns the final request.
    Without it, such words are an error. Options in `hidden` work, but are left out of the help.
    """

    defaults: Request
    run: Callable[[Request, Invocation], int]
    settle: Callable[[Request, Sequence[str]], Request] | None = None
    epilog: str | None = None
    hidden: Sequence[str] = ()


@dataclass(frozen=True)
class ParsedLine:
    command: Command[Any]
    request: Any
    invocation: Invocation
    flags: dict[str, str]  # By the name of the option.


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.add_argument("--version", action="version", version=version())

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse would hide a closed pipe.

    def error(self, message: str) -> NoReturn:
        text = message.removeprefix("argument ").rstrip(".")
        raise InputError(f"{text[:1].upper()}{text[1:]}. See '{self.prog} --help'.")


class CommandParser(_Parser):
    """The parser of one command. It calls `load` only when used, so that --help stays quick."""

    def __init__(
        self, load: Callable[[], Command[Any]], command: str = "run", **settings: Any
    ) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, **settings)
        self._load, self._name = load, command
        self._command: Command[Any] | None = None
        self._names: dict[str, str] = {}

    def read(self, argv: Sequence[str]) -> ParsedLine:
        return self.finish(*self.parse_known_args(argv))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._declare()
        return super().parse_known_args(self._normalized(list(args)), namespace)

    def finish(self, given: argparse.Namespace, words: list[str]) -> ParsedLine:
        """Turn what argparse found into a typed request."""
        command = self._declare()
        request = filled(command.defaults, vars(given))
        if words and (not command.settle or any(word.startswith("-") for word in words)):
            self.error(f"Unexpected argument '{words[0]}'")
        if command.settle:
            request = command.settle(request, words)
        json = filled(JsonOptions(command=self._name), vars(given))
        invocation = Invocation(self.prog, json, frozenset(vars(given)))
        return ParsedLine(command, request, invocation, self._names)

    def flags(self) -> list[str]:
        """List every spelling of every flag."""
        self._declare()
        return list(self._option_string_actions)

    def _declare(self) -> Command[Any]:
        if self._command is None:
            self._command = command = self._load()
            self.epilog = command.epilog
            sections: dict[str | None, Any] = {None: self}
            words = []
            for record in (command.defaults, JsonOptions()):
                for title, name, option, owner in offered_options(record):
                    if title not in sections:
                        sections[title] = self.add_argument_group(title)
                    shown = replace(option, help=None) if name in command.hidden else option
                    self._add(sections[title], name, shown, getattr(owner, name))
                    words += [str(option.metavar)] * option.positional
            self.usage = " ".join([self.prog, *words, "[flags]"])
        return self._command

    def _add(self, section: Any, name: str, option: Option, default: object) -> None:
        settings: dict[str, Any] = {"help": _help(option, default)}
        if isinstance(default, bool):
            settings["action"] = argparse.BooleanOptionalAction
        else:
            settings |= {"metavar": option.metavar, "type": _as_type(option.read)}
        if option.positional:
            section.add_argument(name, nargs="*" if option.collect else None, **settings)
            self._names[name] = str(option.metavar)
            return
        if option.collect:
            settings["action"] = "append"
        flags = option.flags or (default_flag(name),)
        section.add_argument(*flags, dest=name, required=option.required, **settings)
        self._names[name] = max(flags, key=len)

    def _normalized(self, argv: list[str]) -> list[str]:
        words = []
        while argv:
            word = argv.pop(0)
            if not word.startswith("--") or word == "--":
                words.append(word)
                continue
            name, equals, value = word.partition("=")
            name = name.lower()
            action = self._option_string_actions.get(name) or self._unknown(name)
            if not isinstance(action, argparse.BooleanOptionalAction):
                words.append(name + equals + value)
                continue
            if not equals:
                value = argv.pop(0) if argv and argv[0].lower() in ("true", "false") else "true"
            if value.lower() not in _TRUTH:
                self.error(f"{name} takes true or false, not '{value}'")
            on, off = action.option_strings
            words.append(on if _TRUTH[value.lower()] == (name == on) else off)
        return words

    def _unknown(self, name: str) -> NoReturn:
        from difflib import get_close_matches

        close = get_close_matches(name, self._option_string_actions, 1)
        self.error(f"There is no flag {name}" + (f"; the nearest is {close[0]}" if close else ""))


class ProgramParser(_Parser):
    """The parser of the whole program, whose first word is a command."""

    def __init__(self, program: str, description: str, epilog: str) -> None:
        super().__init__(
            prog=program,
            usage=f"{program} COMMAND [flags]\n       {program}.NETWORK [flags]",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self._subparsers_action = self.add_subparsers(
            title="commands",
            metavar="COMMAND",
            dest=_COMMAND,
            prog=program,
            required=True,
            parser_class=CommandParser,
        )
        self.commands: dict[str, CommandParser] = {}

    def add_command(self, name: str, summary: str, load: Callable[[], Command[Any]]) -> None:
        add = self._subparsers_action.add_parser
        self.commands[name] = add(
            name, help=summary, description=f"{summary}.", load=load, command=name
        )

    def read(self, argv: Sequence[str]) -> ParsedLine:
        given, words = self.parse_known_args([argv[0].lower(), *argv[1:]])
        return self.commands[getattr(given, _COMMAND)].finish(given, words)

    def error(self, message: str) -> NoReturn:
        super().error(f"{message}. A model runs with '{self.prog} run MODEL'")


def version() -> str:
    return f"graph_examples {__version__}"


def _help(option: Option, default: object) -> str:
    if option.help is None:
        return argparse.SUPPRESS
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    return f"{option.help} ({'on' if shown is True else shown})" if shown else option.help


def _as_type(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Have argparse show a parser's own complaint."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert
