from hypothesis import given
from hypothesis import strategies as st

from kbisect.engine.sample import Sampling, seed_for, tidy_patterns
from kbisect.model.unit import Unit

UNITS = [Unit(f"fs/f{number}.o", f"fs/f{number}.c", "", True, True) for number in range(300)]


@given(st.integers(), st.floats(0, 1), st.floats(0, 1))
def test_a_larger_fraction_holds_the_smaller_and_other_files_do_not_matter(seed, one, other):
    small, large = (Sampling(seed, fraction).draw(UNITS) for fraction in sorted((one, other)))
    assert set(small) <= set(large)
    kept = UNITS[::3]
    assert set(Sampling(seed, max(one, other)).draw(kept)) == set(large) & {unit.name for unit in kept}


@given(st.integers(1, 9))
def test_shards_partition_the_sample(shards):
    parts = [Sampling(3, 0.5, shard=(index + 1, shards)).draw(UNITS) for index in range(shards)]
    assert sorted(unit for part in parts for unit in part) == sorted(Sampling(3, 0.5).draw(UNITS))


def test_samples_are_the_same_on_every_machine_and_differ_by_agent():
    assert Sampling(7, 0.02).draw(UNITS) == [
        "fs/f32.o",
        "fs/f55.o",
        "fs/f107.o",
        "fs/f165.o",
        "fs/f266.o",
        "fs/f299.o",
    ]
    assert len({tuple(Sampling(seed_for(f"agent{n}"), 0.1).draw(UNITS)) for n in range(16)}) == 16


def test_only_matches_objects_sources_and_folders():
    unit = Unit("arch/arm64/kernel/pi/lib-fdt.o", "lib/fdt.c", "", False, True)
    for pattern in ("lib/fdt.c", "./arch/arm64/", "arch/*/pi", "**/lib-fdt.o", " lib "):
        assert unit.matches(tidy_patterns([pattern])), pattern
    assert not unit.matches(["lib/fdt.o", "arch/arm", "li"])
