"""modelrun-convert."""

import argparse
import contextlib
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import modelrun
from modelrun._native import printable
from modelrun.converter import reporting
from modelrun.converter.options import WIDER_FORMATS
from modelrun.converter.quantize.calibration import read_batch

_EXAMPLES = """examples:
  modelrun-convert model.pt2 -o model.pkg
  modelrun-convert scripted.pt -o model.pkg --metadata licence=MIT
  modelrun-convert --pretrained HuggingFaceTB/SmolLM2-135M-Instruct -o chat.pkg

A TorchScript file needs no PyTorch. PyTorch reads a .pt2, which can run code: convert only those that you trust."""


def _metadata_entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="modelrun-convert",
        description="Converts a torch.export archive (.pt2), a TorchScript file (.pt) or a pretrained model.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    sources = parser.add_mutually_exclusive_group(required=True)
    sources.add_argument("source", nargs="?", type=Path, help="what torch.export.save() or torch.jit.save() wrote")
    sources.add_argument("--pretrained", metavar="ID_OR_FOLDER", help="a model on the Hugging Face hub, or a copy")
    parser.add_argument(
        "-o", "--output", type=Path, help="the package to write (default: the source's name, with .pkg)"
    )
    parser.add_argument("--no-check", action="store_true", help="do not compare with PyTorch on the example inputs")
    parser.add_argument("--eval", action="store_true", help="put a TorchScript module in eval mode")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--quantize", choices=WIDER_FORMATS, help="store weights in fewer bits, and report the error")
    parser.add_argument(
        "--calibration",
        metavar="FILE",
        type=Path,
        help="a batch for --quantize, as .npy or .npz; or with --pretrained, text, an image or a WAV",
        **repeatable,
    )
    parser.add_argument(
        "--max-error", metavar="SHARE", type=float, help="keep layers wider until the error is below this"
    )
    parser.add_argument(
        "--import", dest="imports", metavar="MODULE", help="import a module that defines custom operators", **repeatable
    )
    parser.add_argument(
        "--load-ops", metavar="LIBRARY", help="load the kernels of custom operators, for the check", **repeatable
    )
    parser.add_argument(
        "--metadata", metavar="KEY=VALUE", type=_metadata_entry, help="store a note in the package", **repeatable
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {modelrun.__version__}")
    pretrained = parser.add_argument_group("with --pretrained")
    pretrained.add_argument("--context", type=int, metavar="N", help="the most tokens in a text (default: the model's)")
    pretrained.add_argument("--trust-remote-code", action="store_true", help="run the repository's own Python")
    options = parser.parse_args(argv)
    if options.pretrained is None and (options.context is not None or options.trust_remote_code):
        parser.error("--context and --trust-remote-code go with --pretrained")
    return options


class _ProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        done = reporting.STAGES.index(record.getMessage())
        bar = ("#" * 5 * done).ljust(5 * len(reporting.STAGES), "-")
        print(f"{reporting.ERASE_LINE}[{bar}] {record.getMessage()}", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _progress_on_a_terminal() -> Iterator[None]:
    bar = _ProgressBar()
    if reporting.shows_progress():
        reporting.logger.setLevel(logging.INFO)
        reporting.logger.addHandler(bar)
        # Importing torch is much of the wait.
        reporting.logger.info("reading")
    try:
        yield
    finally:
        reporting.erase_progress()
        reporting.logger.removeHandler(bar)


def _log(level: str, message: object) -> None:
    reporting.erase_progress()
    print(f"modelrun-convert: {level}: {printable(str(message))}", file=sys.stderr)


def _convert(options: argparse.Namespace) -> None:
    common = {
        "check": not options.no_check,
        "metadata": dict(options.metadata),
        "quantize": options.quantize,
        "max_error": options.max_error,
    }
    if options.pretrained is None:
        output = options.output or options.source.parent / f"{options.source.stem}.pkg"
        batches = [read_batch(path) for path in options.calibration] or None
        modelrun.convert(options.source, output, calibration=batches, eval=options.eval, **common)
        return
    output = options.output or f"{Path(options.pretrained).resolve().name}.pkg"
    modelrun.convert_pretrained(
        options.pretrained,
        output,
        context=options.context,
        calibration=options.calibration or None,
        trust_remote_code=options.trust_remote_code,
        **common,
    )


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    try:
        with warnings.catch_warnings(), _progress_on_a_terminal():
            warnings.showwarning = lambda message, *_args, **_kwargs: _log("warning", message)
            sys.path += [os.getcwd()] if options.imports else []
            for name in options.imports:
                importlib.import_module(name)
            for library in options.load_ops:
                modelrun.load_ops(library)
            _convert(options)
    except (modelrun.Error, ImportError, OSError) as error:
        _log("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
