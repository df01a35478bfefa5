"""modelrun-generate."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import modelrun
from modelrun._native import printable
from modelrun.pipelines import generation, speech

_EXAMPLES = """examples:
  modelrun-generate chat.pkg "Why is the sky blue?"
  modelrun-generate chat.pkg --temperature 0.7        a chat, a line at a time, until Ctrl-D
  modelrun-generate whisper.pkg talk.wav"""
_GENERATION = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "num_beams")


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="modelrun-generate",
        description="Streams text from a package that modelrun-convert --pretrained made.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("package", type=Path)
    parser.add_argument("prompt", nargs="?", help="text, - for standard input, or a WAV file for a speech model")
    parser.add_argument("--system", metavar="TEXT", help="the chat's system message")
    parser.add_argument("--raw", action="store_true", help="continue the prompt as it is, with no chat template")
    parser.add_argument("-n", "--max-new-tokens", type=int, metavar="N")
    parser.add_argument("--temperature", type=float, metavar="T", help="0 is greedy (default: the model's own)")
    parser.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    parser.add_argument("--top-p", type=float, metavar="P", help="draw from the fewest that have so much probability")
    parser.add_argument("--repetition-penalty", type=float, metavar="R")
    parser.add_argument(
        "--num-beams", type=int, metavar="N", help="search with so many beams (default: the model's own)"
    )
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="SETTING",
        help="go without a setting of the model's that the pipeline lacks",
    )
    parser.add_argument("--seed", type=int, help="makes the draws repeatable")
    parser.add_argument("--language", metavar="CODE", help="what a recording is in (default: detected)")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--precision", choices=["highest", "high", "medium"], default="highest")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--version", action="version", version=f"%(prog)s {modelrun.__version__}")
    options = parser.parse_intermixed_args(argv)
    if options.seed is not None and not 0 <= options.seed < 2**63:
        parser.error("--seed must be from 0 to 2**63 - 1")
    if options.threads is not None and not 0 < options.threads < 2**16:
        parser.error("--threads must be a positive number of threads")
    return options


def _show(pieces: Iterator[str]) -> str:
    """A terminal must not be steered by what a model writes. A pipe gets the text as it is."""
    shown = []
    try:
        for piece in pieces:
            shown.append(piece)
            print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    except (modelrun.Error, KeyboardInterrupt):
        print(end="\n" * bool(shown), flush=True)
        raise
    print(flush=True)
    return "".join(shown)


def _lines() -> Iterator[str]:
    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if is_interactive:
        # Importing it gives input() editing and a history.
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401
    with contextlib.suppress(EOFError):
        while True:
            if (line := input("> " if is_interactive else "")).strip():
                yield line
    print(end="\n" * is_interactive)


def _converse(pipeline: Any, options: argparse.Namespace) -> None:
    settings = {name: getattr(options, name) for name in _GENERATION} | dict.fromkeys(options.without)
    if isinstance(pipeline, speech.Transcriber):
        settings["language"] = options.language
    elif options.language is not None:
        raise modelrun.Error("--language is for speech models")
    is_chat = pipeline.task == "text-generation" and pipeline.tokenizer.has_chat_template and not options.raw
    if options.system is not None and not is_chat:
        raise modelrun.Error("--system needs a chat template")
    messages = [] if options.system is None else [{"role": "system", "content": options.system}]
    given = sys.stdin.read() if options.prompt == "-" else options.prompt
    for prompt in _lines() if given is None else [given]:
        messages.append({"role": "user", "content": prompt})
        answer = _show(pipeline.generate(messages if is_chat else prompt, **settings))
        messages.append({"role": "assistant", "content": answer})


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    try:
        if options.seed is not None:
            modelrun.manual_seed(options.seed)
        module = modelrun.load(options.package, options.threads, precision=options.precision)
        pipeline = modelrun.pipeline(module if options.device == "cpu" else module.to(options.device))
        if not isinstance(pipeline, generation.Generator):
            raise modelrun.Error(f"The package is for {pipeline.task}, and generates no text")
        _converse(pipeline, options)
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (modelrun.Error, ImportError, OSError, UnicodeError) as error:
        print(f"modelrun-generate: error: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
