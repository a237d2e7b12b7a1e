"""Agents who run the real commands in this process, on the scripted subject."""

import io
import json
import multiprocessing
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from types import SimpleNamespace

import compiler_repo
from harness import Project, git

from kbisect.cli import invoke

PROFILE = '[[switches]]\nname = "without gvn"\nadd = ["-fno-gvn"]\nis_pass = true\n'


class Agent(Project):
    def plant(self, settings=(), **bugs):
        """Makes this agent's candidate one with these bugs."""
        self.rebuild(**bugs)
        self.configure(**{"cc": "./cc", "cc_files": ["cc"], **dict(settings)})
        return self

    def rebuild(self, name="cc", /, **bugs):
        (self.folder / name).write_text(json.dumps(bugs))
        (self.folder / name).chmod(0o755)

    def configure(self, **settings):
        super().configure(**{"arch": "riscv", "jobs": 1, **settings})

    def run(self, *arguments, catching=()):
        out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
        status = None
        with chdir(self.folder), redirect_stdout(out), redirect_stderr(err), suppress(catching):
            status = invoke(list(map(str, arguments)))
        return SimpleNamespace(
            returncode=status, out=out.buffer.getvalue().decode(), err=err.buffer.getvalue().decode()
        )

    def states(self):
        return {" ".join(finding["units"]): finding["state"] for finding in self.json("list")["findings"]}


class MemoryBranch:
    """A board without git, for tests of policy. With `trouble`, a push may land and its answer be lost."""

    pushes = 0

    def __init__(self, trouble=lambda step: None):
        self.files, self._trouble = {}, trouble

    def read(self, folders):
        self._trouble("board")
        return {path: content for path, content in self.files.items() if path.startswith(tuple(folders))}

    def update(self, folders, decide):
        if change := decide(self.read(folders)):
            self._trouble("board")
            self.files = {
                path: data for path, data in (self.files | change.files).items() if data is not None
            }
            self._trouble("board")


def team_of(size, folder, cache, **bugs):
    """Each has a clone of one compiler, whose repository holds the board too."""
    compiler_repo.create(folder / "first")
    compiler_repo.commit(folder / "first", "Add bugs", **bugs)
    git(folder, "clone", "--bare", "first", "upstream.git")
    (folder / "profile.toml").write_text(PROFILE)
    agents = []
    for number in range(size):
        git(folder, "clone", "upstream.git", f"agent {number}")
        agent = Agent(folder / f"agent {number}", cache)
        shared = {
            "board": "../upstream.git",
            "toolchain": "../profile.toml",
            "update": "git pull -q --rebase",
        }
        agent.configure(**shared, **compiler_repo.settings("."), agent=f"agent{number}")
        compiler_repo.build(agent.folder)
        agents.append(agent)
    return agents


def at_once(*jobs):
    """Each in a process of its own."""
    fork = multiprocessing.get_context("fork")
    barrier, results = fork.Barrier(len(jobs)), fork.Queue()

    def work(number):
        barrier.wait()
        try:
            results.put((number, jobs[number]()))
        except BaseException as error:
            results.put((number, AssertionError(repr(error))))

    children = [fork.Process(target=work, args=[number]) for number in range(len(jobs))]
    for child in children:
        child.start()
    answers = dict(results.get(timeout=600) for _ in jobs)
    for child in children:
        child.join()
    for answer in answers.values():
        if isinstance(answer, AssertionError):
            raise answer
    return [answers[number] for number in range(len(jobs))]
