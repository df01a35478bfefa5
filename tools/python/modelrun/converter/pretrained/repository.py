"""Reads a model from the Hugging Face hub, or from a folder that is laid out like a repository there."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub import errors

from modelrun._native import Error


@dataclasses.dataclass(frozen=True)
class Repository:
    name: str
    trusts_code: bool

    @property
    def is_folder(self) -> bool:
        return os.path.isdir(self.name)

    def file(self, name: str) -> Path | None:
        """Fetches it if need be. None if there is no such file."""
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise Error(f"'{self.name}' refers to '{name}', which is outside it")
        if self.is_folder:
            return path if (path := Path(self.name, name)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise Error(f"'{self.name}' is gated: accept its terms on the hub, and run `hf auth login`") from None
        except Exception as error:
            # A mirror may give a bare status, and offline the hub's cache may remember that there is no such file.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403):
                raise Error(f"'{self.name}' is neither a folder nor a model that you can read on the hub") from None
            cached = huggingface_hub.try_to_load_from_cache(self.name, name)
            if status == 404 or cached is huggingface_hub._CACHED_NO_EXIST:
                return None
            raise Error(f"'{self.name}' is no folder, and the hub did not give its {name}: {brief(error)}") from error

    def read_json(self, name: str) -> Any:
        """None if there is no such file."""
        path = self.file(name)
        with self.reading(name):
            return None if path is None else json.loads(path.read_bytes())

    def load(self, auto_class: str, what: str, **options: Any) -> Any:
        """With one of transformers' classes that choose by the configuration."""
        with self.reading(what):
            loader = getattr(transformers, auto_class)
            return loader.from_pretrained(self.name, trust_remote_code=self.trusts_code, **options)

    def load_model(self, auto_class: str, unused: str = "", **options: Any) -> Any:
        """In float32. Weights below a submodule called `unused` may be missing."""
        options |= {"dtype": torch.float32, "output_loading_info": True}
        # Left to itself, a configuration could name a kernel to fetch and run.
        try:
            model, report = self.load(auto_class, "model", attn_implementation="sdpa", **options)
        except Error as error:
            if "scaled_dot_product_attention" not in str(error.__cause__):
                raise
            model, report = self.load(auto_class, "model", attn_implementation="eager", **options)
        if missing := sorted(key for key in report["missing_keys"] if unused not in key.split(".")):
            raise Error(f"'{self.name}' lacks {len(missing)} of the model's weights, such as '{missing[0]}'")
        return model.eval()

    @contextlib.contextmanager
    def reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise Error(
                    f"'{self.name}' needs its own code to be run. If you trust that, pass --trust-remote-code, or "
                    "trust_remote_code=True"
                ) from error
            raise Error(f"Cannot read the {what} of '{self.name}': {brief(error)}") from error


def brief(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n\n")[0].split()) or type(error).__name__
