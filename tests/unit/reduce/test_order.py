"""Which expressions may rest on the order of evaluation."""

import pytest

from kbisect.explain.testcase.order import open_orders


@pytest.mark.parametrize(
    ("code", "is_open"),
    [
        ("return g - bump();", True),
        ("h(a(), k(b()));", True),
        ("p->next->n = a();", True),
        ("p->n += a();", True),
        ("return n + set(&n);", True),
        ("p->n = a() + n;", False),
        ("g = a(p->n, g);", False),
        ("return a() && b() ? g : k(b());", False),
    ],
)
def test_a_call_beside_what_it_may_change(code, is_open):
    assert bool(open_orders(f"int g; int f(struct s *p, int n) {{ {code} }}")) == is_open
