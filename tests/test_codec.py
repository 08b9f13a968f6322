"""What is written comes back as itself, or is refused with the old file whole."""

import collections
import dataclasses
import datetime
import enum
import functools
import json
import re
import threading
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.preprocessing import FunctionTransformer
from skorch import NeuralNet, NeuralNetClassifier

from ablkit import load_kb
from ablkit.knowledge import as_target
from ablkit.storage import _file
from ablkit.storage._file import read, write
from ablkit.storage._names import Trust
from ablkit_python import PythonKB

Coin = enum.Enum("Coin", "PENNY DIME")
Size = enum.IntEnum("Size", "SMALL LARGE")
Suit = enum.StrEnum("Suit", "HEARTS CLUBS")
Mode = enum.Flag("Mode", "READ WRITE")
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Card:
    rank: int

    def worth(self, z):
        return self.rank + sum(z)


class Token:
    pass


class Guarded(PythonKB):
    @classmethod
    def restore(cls, options, trusts):
        if not trusts("rules.py"):
            raise ValueError("not trusted")
        return cls(**options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def again(path, value, trusted=()):
    write(path, "model", value)
    return read(path, "model", trusted)


def forge(path, change, version=_file.VERSION):
    """Edit the document as a stranger could, who also mends the checksum."""
    tensors = safetensors.torch.load(path.read_bytes())
    document = json.loads(change(tensors.pop("document").numpy().tobytes().decode()))
    tensors["document"] = _file._tensor(json.dumps(document | {"version": version}).encode())
    del tensors["checksum"]
    if version > 1:
        tensors["checksum"] = _file._tensor(_file._checksum(tensors))
    path.write_bytes(safetensors.torch.save(tensors))


@pytest.mark.parametrize(
    "value",
    [
        *(Coin.DIME, Size.LARGE, Suit.CLUBS, Mode.READ | Mode.WRITE, Point(1, 2), Card(3)),
        *(Decimal("1.10"), Fraction(1, 3), 2 + 1j, b"\x00\xff", b"", 2**70, range(1, 9, 2)),
        *(datetime.date(2024, 2, 29), datetime.time(1, 2), datetime.timedelta(3), uuid.UUID(int=5)),
        datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
        *(as_target(np.float32(0.1)), re.compile("a+", re.I), torch.bfloat16, "\udc80"),
        *(collections.defaultdict(int, a=1), collections.deque([1], 3), frozenset({1})),
        *(np.array(["ab", "c"]), np.array(["2024-01"], "M8[M]"), np.arange(3, dtype=">u4")),
        *(np.zeros((0, 2)), np.array([], "U1"), torch.tensor(True), torch.ones(2).bfloat16()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_itself(path, value):
    found = again(path, value, [Coin, Size, Suit, Mode, Point, Card])
    assert (type(found), repr(found)) == (type(value), repr(value))
    assert found is value or not isinstance(value, enum.Enum)


def test_a_member_that_version_1_stored_as_an_object_comes_back_as_itself(path):
    write(path, "model", None)
    kind = {"object": [1, "name", "test_codec.Coin"]}
    state = {"dict": [["_value_", 2], ["_name_", "DIME"], ["__objclass__", {"same": 1}]]}
    member = json.dumps({"object": [0, "instance", [kind, state]]})
    forge(path, lambda text: text.replace("null", member), version=1)
    assert read(path, "model", [Coin]) is Coin.DIME


def test_functions_of_one_name_are_told_apart(path):
    def scaled(factor):
        return lambda z: factor[0] * sum(z)

    saved = [scaled([1]), scaled([2]), lambda z: z[0], lambda z: z[1]]
    assert again(path, saved, saved[::-1]) == saved
    assert read(path, "model", [*saved[2:], scaled([2]), scaled([1])])[1]([3]) == 6
    with pytest.raises(ValueError, match="other code or values"):
        read(path, "model", [*saved[1:], scaled([3])])


def test_functions_saved_by_another_python_are_assigned_by_name(path, monkeypatch):
    saved = [lambda z: z[0], lambda z: z[1]]
    write(path, "model", saved)
    monkeypatch.setattr("ablkit.storage._names._DIGEST_SCHEME", "another")
    for trusted in (saved, saved[:1]):
        with pytest.raises(ValueError, match="say which to use"):
            read(path, "model", trusted)
    name = f"test_codec.{saved[0].__qualname__}"
    assert read(path, "model", {name: saved[0], f"{name}#2": saved[1]}) == saved


def test_a_trusted_namesake_does_not_replace_a_librarys_class(path):
    own = type("Linear", (), {})
    assert again(path, [torch.nn.Linear, own], [own]) == [torch.nn.Linear, own]


def test_a_method_keeps_its_object(path):
    assert (
        again(path, Card(5).worth, [Card])([1])
        == again(path, Card(5).worth, Card(0).worth)([1])
        == 6
    )
    assert again(path, "-".join)("ab") == "a-b"


def test_an_object_may_lead_back_to_itself(path):
    token = Token()
    token.owner = [token]
    found = again(path, token, [Token])
    assert found.owner[0] is found


@pytest.mark.parametrize(
    "make",
    [
        threading.Lock,
        lambda: (x for x in "a"),
        lambda: ValueError("x"),
        lambda: np,
        lambda: torch.eye(2).to_sparse(),
        lambda: FunctionTransformer(lambda x: x),
        lambda: load_kb(len, [Token(), Token()]),
    ],
)
def test_what_could_not_be_loaded_is_refused_and_the_old_file_stays(path, make):
    write(path, "model", 1)
    with pytest.raises(TypeError, match="cannot be saved"):
        write(path, "model", make())
    assert [read(file, "model", ()) for file in path.parent.iterdir()] == [1]


def test_no_changed_or_missing_byte_goes_unnoticed(path):
    write(path, "model", [torch.arange(3.0), "text"])
    data = path.read_bytes()
    flipped = [data[:i] + bytes([data[i] ^ 3]) + data[i + 1 :] for i in range(len(data))]
    for damaged in (*flipped, data[:-1], b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            read(path, "model", ())


def test_a_later_version_asks_for_an_upgrade(path):
    write(path, "model", 1)
    forge(path, str, version=_file.VERSION + 1)
    with pytest.raises(ValueError, match="Upgrade ablkit"):
        read(path, "model", ())


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_permissions_and_its_links(path, mode):
    path.touch()
    path.chmod(mode)
    (link := path.with_name("link")).symlink_to(path.name)
    write(link, "model", 7)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, mode)
    assert read(path, "model", ()) == 7


@pytest.mark.parametrize("device", ["mps:7", "cuda:99", torch.device("xpu:7")])
def test_a_net_from_an_absent_device_loads_on_the_cpu(path, device):
    assert str(again(path, NeuralNetClassifier(torch.nn.Linear, device=device)).device) == "cpu"


def test_a_backend_is_told_what_is_trusted(path):
    with pytest.raises(ValueError, match="not trusted"):
        again(path, Guarded(sum, range(3)), [Guarded])
    for trusted in (True, [Guarded, "rules.py"]):
        assert read(path, "model", trusted).deduce([1, 2]) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("os.system", "names os.system"),
        ("torch.nn.modules.module.torch.load", "names torch.load"),
        ("skorch.NeuralNet.load_params", "load_params"),
        ("skorch.callbacks.training.LoadInitState", "LoadInitState"),
        ("ablkit.datasets.fetch_images", "fetch_images"),
        ("ablkit_prolog.PrologKB", "in place of a value"),
    ],
)
def test_a_file_cannot_name_what_acts_on_the_world(path, name, message):
    write(path, "model", functools.partial(sum, NeuralNet))
    forge(path, lambda text: text.replace("builtins.sum", name))
    with pytest.raises(ValueError, match=message):
        read(path, "model", ())


def test_every_class_that_version_1_could_name_is_found():
    names = {
        "ablkit.": "Gaussian Laplace Limits",
        "ablkit.perception.": "ConceptMonitor ConvNet LeNet5 MLP OneCycle ResNet18 TextEncoder "
        "TunedNet by_shape",
        "ablkit.perception._modules.": "Augment Jitter Stack Standardise _Residual",
        "ablkit_curricula.": "ByAttributes ByLength CABL Manual PaperCABL",
        "ablkit_selectors.": "A3BL AverageConfidence Confidence CostFunction FewestRevisions PONSS "
        "POSS PSP Posterior RACOS Reflection Rejection SRACOS SSRACOS Similarity Verification",
    }
    for home, members in names.items():
        for member in members.split():
            assert callable(Trust(()).find(home + member))
