"""Keeps a project's build trees between probes, each with the mix that it last built.

Build trees hold their own paths, so a copy of the baseline is no second tree. Each lane is configured and
built for itself, once. That is quick, as the wrapper compiles nothing.
"""

from kbisect.base.cache import Cache
from kbisect.base.files import load, remove_tree, store
from kbisect.model.unit import Mix
from kbisect.subject.lanes import mirror, take_lane
from kbisect.subject.project.build_tree import BuildRecipe, BuildTree


class Lane:
    """A build tree that one probe has to itself. A new Lane locks the first free one, until `release`."""

    def __init__(self, recipe: BuildRecipe, key: str, seconds: float, cache: Cache) -> None:
        # Its path is as long as the baseline's, so that the wrapper can put one in the other's place.
        home, self.release = take_lane(key, cache)
        self.build_tree = BuildTree(home, recipe, seconds)
        self._saved, self._mix = self.build_tree.home / "saved", self.build_tree.home / "mix.json"

    def save(self, mix: Mix) -> None:
        """Keep a copy of the tree as the build of this mix, for `restore`."""
        self._mix.unlink(missing_ok=True)
        mirror(self.build_tree.tree, self._saved)
        store(self._mix, dict(mix))

    def discard(self) -> None:
        """Undo a build that is not to be kept, with all that it wrote."""
        if self.restore() is None:
            remove_tree(self.build_tree.home)

    def restore(self) -> Mix | None:
        """Put the tree back as it was at `save`, and give that mix; None if nothing was saved.

        This undoes all that a test, a failed build or a kill has done since.
        """
        mix = load(self._mix, dict[str, str])
        if mix is not None:
            mirror(self._saved, self.build_tree.tree)
        return mix
