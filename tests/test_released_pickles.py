"""What users pickled with an earlier release opens, and gives the answers that it gave then."""

import pickle
from pathlib import Path

import pytest
from pickled import answer

STORED = pickle.loads((Path(__file__).parent / "stored/5d5e330.pickle").read_bytes())


@pytest.mark.parametrize("name", STORED)
def test_a_released_pickle_gives_its_answer_and_pickles_again(name):
    stored, expected = STORED[name]
    again = pickle.dumps(pickle.loads(stored))
    for one in map(pickle.loads, (stored, again)):
        assert answer(name, one) == pytest.approx(expected, rel=1e-6, abs=1e-12)
