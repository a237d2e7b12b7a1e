"""The reducer and its passes, with tests that only read the text."""

import threading
from functools import partial

import pytest

from kbisect.reduce.passes import all_passes, declarations, expressions, functions, statements, types
from kbisect.reduce.reducer import Reducer
from kbisect.reduce.tokens import TOKEN, renamed, respaced


def reduced(text, passes, accepts=lambda text: True, threads=1, seconds=600):
    reducer = Reducer(text, True, "f", passes, seconds)
    work = (lambda text, _: accepts(" ".join(text.split())) or None,)
    workers = [threading.Thread(target=reducer.work, args=work) for _ in range(threads)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    return reducer


@pytest.mark.parametrize(
    ("one", "before", "after"),
    [
        (types.resolve_typedefs, "typedef int a; typedef a *b; b f(a x) {}", "int *f(int x) {}"),
        (
            types.drop_unused_members,
            "struct s { int a, b; char c; }; int f(struct s *p) { return p->c; }",
            "struct s { char c; }; int f(struct s *p) { return p->c; }",
        ),
        (
            types.unwrap_members,
            "typedef struct { long n; } atomic; long f(atomic a) { return a.n; }",
            "long f(long a) { return a; }",
        ),
        (
            partial(types.resolve_typeof, triple="x86_64-linux-gnu"),
            "int f(short *p) { __typeof__(*p) v = (typeof(char))1; }",
            "int f(short *p) { short v = (char)1; }",
        ),
        (
            functions.inline,
            "static int g(int a) { return a + 1; } int f(int x) { return g(x); }",
            "int f(int x) { return ((x) + 1); }",
        ),
        (
            functions.make_parameters,
            "long g(void); long f(void) { return g(); }",
            "long f(long g_result) { return g_result; }",
        ),
        (
            functions.drop_parameters,
            "void g(int, int); void f(int a, int b) { g(a, 2); }",
            "void g(void); void f(void) { g(); }",
        ),
        (statements.unwrap, "int f(int x) { x = ({ x++; x; }); }", "int f(int x) { x++; x = (x); }"),
        (statements.drop_unused, "void f(void) { int a; l: do { ; } while (0); }", "void f(void) { }"),
        (expressions.drop_addresses, "void f(void) { (&a)->b = *&c; }", "void f(void) { (a).b = c; }"),
        (
            expressions.drop_plain_parentheses,
            "int f(int a) { if ((a)) return (a + 1) * (typeof(a))(-a); }",
            "int f(int a) { if (a) return (a + 1) * (typeof(a))-a; }",
        ),
        (
            declarations.drop_attributes,
            '__attribute__((cold)) void f(void) { asm volatile("(" ::); }',
            "void f(void) { ; }",
        ),
    ],
)
def test_a_pass(one, before, after):
    assert TOKEN.findall(reduced(before, [one]).best) == TOKEN.findall(after)


@pytest.mark.parametrize("threads", [1, 4])
def test_only_what_the_test_needs_is_left(threads):
    noise = "".join(f"if (a > {number}) g(a);" for number in range(20))
    text = (
        f"struct s {{ int x; }}; void g(int); int f(int a, int b) {{ {noise} b = a % 7; {noise} return 0; }}"
    )
    reducer = reduced(
        text, all_passes("x86_64-linux-gnu"), lambda text: "int a" in text and "= a % 7" in text, threads
    )
    assert reducer.is_finished and len(TOKEN.findall(reducer.best)) <= 20 and reducer.tests < 100
    assert all("a % 7" in text for text, _ in reducer.history)


def test_a_local_variable_never_loses_its_first_value():
    seen = []
    reduced(
        "int f(int a) { int b = a * 2; if (a) b++; return b; }", all_passes("x86_64-linux-gnu"), seen.append
    )
    assert seen and not any("int b ;" in text for text in seen)


def test_with_no_time_the_text_stays():
    reducer = reduced("int f(void) { g(); }", [statements.drop], seconds=0)
    assert not reducer.is_finished and "g" in reducer.best


def test_strings_are_joined_only_where_that_keeps_their_value():
    assert respaced(r'"a\n" "b" , "\1" "2"').split() == [r'"a\nb"', ",", r'"\1"', '"2"']
    assert renamed('x.a + a + "a"', {"a": "b"}).split() == ["x.a", "+", "b", "+", '"a"']
