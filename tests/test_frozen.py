import dataclasses
import pickle
from dataclasses import field

import pytest

from fasttext_app.frozen import frozen


def classes(decorate):
    @decorate
    class Point:
        x: int
        y: int = 2
        tags: list = field(default_factory=list, compare=False)
        secret: str = field(default="", repr=False)

        def __post_init__(self):
            if self.y < 0:
                raise ValueError

    @decorate
    class Child(Point):
        z: int = 3

    return Point, Child


def outcome(use, decorate):
    try:
        return use(*classes(decorate))
    except (TypeError, ValueError, dataclasses.FrozenInstanceError) as error:
        return type(error)


@pytest.mark.parametrize(
    "use",
    [
        lambda point, child: (repr(point(1, secret="s")), repr(child(1, z=5))),
        lambda point, child: list(vars(child(z=1, y=2, x=3)).items()),
        lambda point, child: dataclasses.asdict(dataclasses.replace(child(1, 4), z=0)),
        lambda point, child: [point(1) == it for it in (point(1, 2, [0]), point(2), child(1), 1)],
        lambda point, child: len({point(1), point(1, tags=[0]), point(2)}),
        lambda point, child: point(1).tags is point(1).tags,
        lambda point, child: point(),
        lambda point, child: point(1, x=1),
        lambda point, child: point(1, z=1),
        lambda point, child: point(1, 2, [], "", 5),
        lambda point, child: child(1, -1),
        lambda point, child: setattr(point(1), "x", 2),
        lambda point, child: delattr(point(1), "x"),
    ],
)
def test_it_behaves_as_a_frozen_dataclass(use):
    assert outcome(use, frozen) == outcome(use, dataclasses.dataclass(frozen=True))


def test_it_pickles():
    from fasttext_app.config import Features

    assert pickle.loads(pickle.dumps(Features(buckets=5))) == Features(buckets=5)
