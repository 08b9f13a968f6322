"""One safetensors file, with a JSON document and a checksum among its tensors."""

import contextlib
import hashlib
import json
import os
import stat
import uuid
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ._codec import Decoder, Encoder, Rehearsal
from ._names import Trusted

VERSION = 2
_FIRST_WITH_CHECKSUM = 2


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Replace the file at `path` in one step, unless `content` could not be read again."""
    encoder = Encoder()
    try:
        document = {"format": f"ablkit {kind}", "version": VERSION, "content": encoder(content)}
        Rehearsal(encoder)(document["content"])
        tensors = encoder.tensors | {"document": _tensor(json.dumps(document).encode())}
        data = safetensors.torch.save(tensors | {"checksum": _tensor(_checksum(tensors))})
    except Exception as error:
        raise TypeError(
            f"This {kind} cannot be saved so that it loads again: {error}. {path} is unchanged. "
            "joblib.dump may be able to store it."
        ) from error
    _replace(Path(os.path.realpath(path)), data)


def read(path: str | os.PathLike[str], kind: str, trusted: Trusted) -> Any:
    """Return what `write` stored."""
    data = Path(path).read_bytes()
    try:
        tensors = safetensors.torch.load(data)
        document = json.loads(tensors["document"].numpy().tobytes())
        found, version = document["format"], document["version"]
        if "checksum" in tensors or version >= _FIRST_WITH_CHECKSUM:
            stored = tensors.pop("checksum").numpy().tobytes()
            if stored != _checksum(tensors):
                raise ValueError("its checksum is wrong")
    except (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not an ablkit {kind}, or it is damaged ({error}).") from None
    if found != f"ablkit {kind}":
        raise ValueError(f"{path} holds an {found}, not an ablkit {kind}.")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ablkit reads up to {VERSION}. Upgrade "
            "ablkit."
        )
    try:
        return Decoder(tensors, trusted)(document["content"])
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged, or a class that it names has changed ({error!r})."
        ) from error


def _tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _checksum(tensors: dict[str, torch.Tensor]) -> bytes:
    """Hash each tensor's name, type, shape and bytes. Every later version keeps to this."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _replace(target: Path, data: bytes) -> None:
    """Write a draft beside `target`, with its owner and permissions, and rename that."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    old = target.stat() if target.exists() else None
    if old is not None and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {target}: it is read-only, or not a file.")
    draft = target.with_name(f".ablkit-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(0o666 if old is None else 0o600)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):  # Only root gives a file away.
                    os.chown(draft, -1, old.st_gid)
                    os.chown(draft, old.st_uid, -1)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
