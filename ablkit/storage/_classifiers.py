"""Reads scikit-learn's models from skops archives, and brings those of version 1.9 up to date."""

import inspect
import io
import json
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import skops.io
from sklearn.base import BaseEstimator
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF
from sklearn.tree._utils import SPLIT_LEAF, SPLIT_NUMERIC

_SCHEMA = "schema.json"
_OLD_TREE_ARGUMENTS = 3  # Version 1.10 adds a fourth, each feature's number of categories.


def load_classifier(archive: bytes, trusted: list[str]) -> Any:
    """Return the model in an archive."""
    model = skops.io.loads(_with_new_trees(archive), trusted=trusted)
    for estimator in _estimators(model):
        for name, parameter in inspect.signature(type(estimator)).parameters.items():
            if parameter.default is not parameter.empty and not hasattr(estimator, name):
                setattr(estimator, name, parameter.default)
        if isinstance(estimator, BaseDecisionTree) and hasattr(estimator, "tree_"):
            vars(estimator).setdefault("is_categorical_", None)
    return model


def _estimators(value: Any) -> Iterator[BaseEstimator]:
    """Yield an estimator, and all those within it."""
    if isinstance(value, BaseEstimator):
        yield value
        value = vars(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _estimators(part)


def _with_new_trees(archive: bytes) -> bytes:
    """Rewrite trees that know no categorical splits as trees whose splits are all numeric."""
    trees = []

    def note(entry: dict[str, Any]) -> dict[str, Any]:
        is_tree = entry.get("__loader__") == "TreeNode"
        if is_tree and len(entry["__reduce__"]["args"]["content"]) == _OLD_TREE_ARGUMENTS:
            trees.append(entry)
        return entry

    with zipfile.ZipFile(io.BytesIO(archive)) as old:
        schema = json.loads(old.read(_SCHEMA), object_hook=note)
        if not trees:
            return archive
        files = {name: old.read(name) for name in old.namelist()}
    for tree in trees:
        arguments, nodes = (
            tree["__reduce__"]["args"]["content"],
            tree["content"]["content"]["nodes"],
        )
        files[nodes["file"]] = _saved(_new_nodes(np.load(io.BytesIO(files[nodes["file"]]))))
        name = f"categories-{nodes['file']}"
        files[name] = _saved(np.full(int(arguments[0]["content"]), -1, np.intp))
        arguments.append(nodes | {"file": name, "__id__": name})
    files[_SCHEMA] = json.dumps(schema).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name, content in files.items():
            new.writestr(name, content)
    return buffer.getvalue()


def _new_nodes(old: Any) -> Any:
    nodes = np.zeros(len(old), NODE_DTYPE)
    for name in old.dtype.names:
        nodes[name] = old[name]
    nodes["split_kind"] = np.where(old["left_child"] == TREE_LEAF, SPLIT_LEAF, SPLIT_NUMERIC)
    return nodes


def _saved(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
