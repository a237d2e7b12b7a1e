"""Works out what a project's test covers, from what it was seen to load on the baseline."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.base.errors import UsageError
from kbisect.base.files import is_elf
from kbisect.base.text import escaped_name, some
from kbisect.compiler.watch import LoadedFile
from kbisect.model.unit import Untested
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.wrapper.stamps import ORACLE, stamp

PREBUILT = "built beforehand or by other means"
TOOL = "only the build runs it"
BY_THE_TEST = "the test compiles it, with the oracle"


@dataclass(frozen=True)
class Coverage:
    """Says which units the test loads, and names all other code that was built."""

    baseline: Baseline
    loaded: Sequence[LoadedFile]
    compiled_by_test: Sequence[str]

    @cached_property
    def loaded_keys(self) -> set[str]:
        """The keys of the units that the test loads."""
        loaded_stamps = {text for file in self.loaded for text in file.stamps}
        return {
            one.key for one in self.baseline.index.records.values() if stamp(one.key, ORACLE) in loaded_stamps
        }

    @cached_property
    def tested_products(self) -> set[str]:
        """The programs and libraries that the test loads, under any name: it may run an installed copy."""
        seen = {file.stamps for file in self.loaded}
        products = self.baseline.index.products.items()
        return {name for name, keys in products if frozenset(stamp(key, ORACLE) for key in keys) in seen}

    @cached_property
    def tools(self) -> set[str]:
        """The programs that only the build runs.

        There are none if the test loads no unit, as one of those programs may then be the real test.
        """
        return set(self.baseline.index.run_by_the_build) - self.tested_products if self.loaded_keys else set()

    @cached_property
    def units_of_tools(self) -> set[str]:
        """The units that go into the build's tools, and into no other program or shared library."""
        index = self.baseline.index
        linked = {name: keys for name, keys in index.products.items() if not name.endswith(".a")}
        keys = {key for name in self.tools for key in index.products[name]} - self.loaded_keys
        keys -= {key for name, held in linked.items() if name not in self.tools for key in held}
        return {name for name, record in index.records.items() if record.key in keys}

    def untested(self) -> list[Untested]:
        """Give all that was built and is no unit."""
        index, source = self.baseline.index, self.baseline.build_tree.recipe.source
        own = {record.compile.source for record in index.records.values()}
        found = [
            *self._other_code_in_use(),
            # A build system's own trial programs are not the project's code.
            *(Untested(one.name, one.reason) for one in index.other_code if (source / one.name).exists()),
            *(
                Untested(index.records[unit].compile.source_name, TOOL)
                for unit in sorted(self.units_of_tools)
            ),
            *(
                Untested(escaped_name(name), BY_THE_TEST)
                for name in self.compiled_by_test
                if name not in own and not os.path.isabs(name) and (source / name).exists()
            ),
        ]
        return list(dict.fromkeys(found))

    def notices(self) -> list[str]:
        """Give a line for each kind of untested code that the test may well run."""
        names: dict[str, list[str]] = {}
        for one in dict.fromkeys(self._other_code_in_use()):
            names.setdefault(one.reason, []).append(one.name)
        found = [f"not tested: {some(sorted(sources), 3)} ({reason})" for reason, sources in names.items()]
        if not self.loaded_keys:
            found.append("the test runs nothing that the build made, so units are only compiled and linked")
        return found

    def _other_code_in_use(self) -> Iterator[Untested]:
        """Give the code that is no unit and that the test may run: other compiles, and prebuilt files."""
        index, tree = self.baseline.index, self.baseline.build_tree.tree
        in_use = {file.path for file in self.loaded} | self.tested_products
        for one in index.other_code:
            if not one.goes_into or any(
                name in in_use or name.endswith((".a", ".o")) for name in one.goes_into
            ):
                yield Untested(one.name, one.reason)
        explained = {name for one in index.other_code for name in one.goes_into}
        unstamped = {file.path for file in self.loaded if not file.stamps and not os.path.isabs(file.path)}
        for name in sorted(
            {*index.prebuilt, *(name for name in unstamped if is_elf(tree / name))} - explained
        ):
            yield Untested(escaped_name(name), PREBUILT)

    def require_built_copies(self, original: Path) -> None:
        """Refuse a test that loads another copy of what the project builds, into which no mix would go."""
        index, tree = self.baseline.index, self.baseline.build_tree.tree
        unloaded = [os.path.basename(name) for name in index.products if name not in self.tested_products]
        for path in (file.path for file in self.loaded if os.path.isabs(file.path)):
            real, name = Path(os.path.realpath(path)), os.path.basename(path)
            is_users = real.is_relative_to(original.resolve()) and not real.is_relative_to(tree.parents[2])
            if is_users or real.is_relative_to(tree):
                raise UsageError(
                    f"the test runs {path}, which no mix is built into; name it as it is in the built tree"
                )
            if any(
                f"{built}.".startswith(f"{name}.") for built in unloaded if ".so" in built
            ) and self._is_needed(name):
                raise UsageError(
                    f"the test loads {path} in place of the {name} that the build makes; "
                    "set LD_LIBRARY_PATH in the test to that library's folder"
                )

    def _is_needed(self, library: str) -> bool:
        """Say whether a tested program of the project asks for a library.

        A program of the system's may use the system's copy.
        """
        tree, name = self.baseline.build_tree.tree, b"\0%s\0" % os.fsencode(library)
        return any(name in (tree / product).read_bytes() for product in self.tested_products)
