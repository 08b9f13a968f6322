"""One safetensors file, with a JSON document among its tensors, written atomically."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ._codec import Decoder, Encoder

VERSION = 1


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Replace the file at `path` in one step, so that it is always whole."""
    encoder, target = Encoder(), Path(path)
    document = json.dumps(
        {"format": f"ablkit {kind}", "version": VERSION, "content": encoder(content)}
    )
    encoder.tensors["document"] = torch.frombuffer(bytearray(document.encode()), dtype=torch.uint8)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(safetensors.torch.save(encoder.tensors))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], kind: str, trusted: Iterable[Any] | bool) -> Any:
    """Return what `write` stored."""
    try:
        tensors = safetensors.torch.load(Path(path).read_bytes())
        document = json.loads(tensors["document"].numpy().tobytes())
        found, version = document["format"], document["version"]
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not an ablkit {kind}, or it is damaged ({error}).") from None
    if found != f"ablkit {kind}":
        raise ValueError(f"{path} holds an {found}, not an ablkit {kind}.")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ablkit reads up to {VERSION}. Upgrade "
            "ablkit."
        )
    return Decoder(tensors, trusted)(document["content"])
