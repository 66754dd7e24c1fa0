"""Each target holds on its seeds and on seeded edits of them. This needs no fuzzer."""

from random import Random

import pytest

from tests.fuzz.target import all_targets, scratch

_EDITS_OF_EACH_SEED = 10


@pytest.mark.parametrize("name", all_targets())
def test_a_target_holds_near_its_seeds(name):
    (check, seeds), random = all_targets()[name], Random(name)
    assert seeds
    with scratch():
        for seed in seeds:
            check(seed)
            for _ in range(_EDITS_OF_EACH_SEED):
                start, source = random.randint(0, len(seed)), random.randint(0, len(seed))
                check(seed[:start] + seed[source : source + random.randrange(4)] + seed[start + random.randrange(4) :])
