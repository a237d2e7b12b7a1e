import doctest
import random
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kbisect.search
from kbisect import localize
from kbisect.search import Ledger, Search

planted_sets = st.lists(st.frozensets(st.integers(0, 39), min_size=1, max_size=3), max_size=5)
evidence = st.none() | st.dictionaries(st.integers(0, 39), st.floats(0, 100))


def minimal(sets):
    return {one for one in sets if not any(other < one for other in sets)}


def ledger_of(test):
    return Ledger(lambda mixes: [test(mix) for mix in mixes])


def test_the_example_in_the_docstring():
    assert doctest.testmod(kbisect.search) == (0, 1)


@given(planted_sets, evidence)
def test_exact_and_minimal_whatever_the_evidence(planted, weights):
    asked = []

    def fails(mix):
        asked.append(mix)
        return any(culprits <= mix for culprits in planted)

    result = localize(range(40), fails, weigh=None if weights is None else lambda mix: weights)
    assert set(result) == minimal(planted) and len(result) == len(set(result))
    assert len(asked) == len(set(asked))


@given(planted_sets, st.integers(1, 7))
def test_exact_with_symptoms_and_parallel_probes(planted, width):
    ledger = ledger_of(lambda mix: next((culprits for culprits in planted if culprits <= mix), None))
    assert {found.items for found in Search(range(40), ledger, width=lambda: width)} == minimal(planted)


@given(st.integers(), st.integers(0, 12), st.floats(0.05, 0.95))
def test_ends_on_a_test_that_is_not_monotone(seed, size, rate):
    def fails(mix):
        return bool(mix) and random.Random(f"{seed} {sorted(mix)}").random() < rate

    result = localize(range(size), fails)
    assert bool(result) == fails(frozenset(range(size)))
    for culprits in result:
        assert fails(culprits) and not any(fails(culprits - {item}) for item in culprits)


def test_edges():
    assert localize([], lambda mix: False) == []
    assert localize("abc", lambda mix: True) == [frozenset()]
    assert localize([None, "a", 1, "a"], lambda mix: None in mix) == [frozenset([None])]
    assert len(localize(range(9), lambda mix: bool(mix), max_findings=2)) == 2


def test_does_not_slide_to_another_symptom():
    def fails(mix):
        return "early crash" if 90 in mix else "late hang" if 3 in mix else None

    assert localize(range(100), fails) == [{90}, {3}]


def test_a_symptom_that_shifts_with_the_mix_accuses_no_bystander():
    ledger = ledger_of(lambda mix: 77 in mix and f"corruption {len(mix)}")
    assert [found.items for found in Search(range(512), ledger)] == [{77}]
    assert len(ledger) < 18


def test_a_lucky_pass_clears_nothing():
    ledger = ledger_of(lambda mix: 77 in mix and len(mix) != 512)
    ledger.probe(frozenset(range(512)))
    ledger.probe(frozenset(range(500)))
    assert [found.items for found in Search(range(500), ledger)] == [{77}]
    assert len(ledger) < 18


def test_a_cumulative_failure_stops_at_the_budget():
    ledger = ledger_of(lambda mix: "too big" if len(mix) >= 100 else "crash" if 5 in mix else None)
    search = Search(range(200, -1, -1), ledger, budget=20)
    [found] = search
    assert found.cumulative and len(found.items) == 100 and not search.complete and len(ledger) < 40


def test_a_cumulative_failure_with_many_faces_is_found_once():
    def overflows(mix):
        deep = sorted(item for item in mix if item < 7)
        return len(deep) >= 4 and f"overflow in {deep[-1]}"

    assert len(list(Search(range(100), ledger_of(overflows), budget=60))) == 1


@pytest.mark.parametrize(("singles", "pairs", "target"), [(1, 0, 13), (5, 0, 52), (0, 1, 23), (5, 1, 72)])
@pytest.mark.slow
def test_mean_probes_among_512(singles, pairs, target):
    chance, counts = random.Random(1), []
    for _ in range(600):
        drawn = chance.sample(range(512), singles + 2 * pairs)
        planted = [{item} for item in drawn[:singles]] + [set(drawn[singles:])] * pairs
        ledger = ledger_of(lambda mix, planted=planted: any(culprits <= mix for culprits in planted))
        assert len(list(Search(range(512), ledger))) == len(planted)
        counts.append(len(ledger))
    assert mean(counts) <= target


@given(planted_sets, evidence, st.integers(1, 3), st.integers())
def test_exact_whatever_a_glance_shows(planted, weights, width, seed):
    def glance(mix, parts):
        return [random.Random(f"{seed} {sorted(part)}").random() < 0.5 for part in parts]

    ledger = ledger_of(lambda mix: any(culprits <= mix for culprits in planted))
    weigh = None if weights is None else lambda mix: weights
    search = Search(range(40), ledger, weigh=weigh, width=lambda: width, glance=glance)
    assert {found.items for found in search} == minimal(planted)


@pytest.mark.parametrize("culprit", [0, 77, 511])
def test_glances_take_the_place_of_probes_and_clear_nothing(culprit):
    ledger = ledger_of(lambda mix: culprit in mix)
    search = Search(range(512), ledger, glance=lambda mix, parts: [culprit in part for part in parts])
    assert [found.items for found in search] == [{culprit}]
    assert len(ledger) <= 5 and ledger.passing == [frozenset(range(512)) - {culprit}]
