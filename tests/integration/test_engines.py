import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness.config.spec import RuntimeSpec
from harness.environments.containers.images import obtain_container
from tests.calls import BRIEF, wait_until, write
from tests.private_cgroups import memory_limited
from tests.private_engines import IMAGE, NOBODY, image_archive, private_docker, private_podman

pytestmark = [pytest.mark.system, pytest.mark.linux, pytest.mark.xdist_group("engines")]
# Shared memory is not refused as allocations are, so only a kill ends the child. The worker doesn't mind.
LOSES_A_CHILD = """
import subprocess, sys
FILLS = "import mmap; kept = mmap.mmap(-1, 2**30); kept[::4096] = bytes(2**18)"
def setup(job):
    subprocess.run([sys.executable, "-c", FILLS])
def step():
    pass
"""
# The engine's command for a worker, with `touch` in the worker's place.
TOUCHES_AS_NOBODY = f"""
import os, subprocess, sys
from pathlib import Path
from harness.config.spec import RuntimeSpec
from harness.environments.containers.container import Entry
from harness.environments.containers.images import obtain_container
# Only the engine's client becomes that user, since the cache is root's.
os.getuid = os.getgid = lambda: {NOBODY}
container = obtain_container(RuntimeSpec(name="container", image={IMAGE!r}, engine="docker"), print)
folder = Path(sys.argv[1])
entry = Entry([Path("/usr/bin/touch")], [folder], {{}}, {{}}, None, False, "touches")
command = container.command(["/usr/bin/touch", folder / "made"], entry)
subprocess.run(command, user={NOBODY}, group={NOBODY}, check=True, timeout=120)
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    trixie = obtain_container(RuntimeSpec(name="container", image="debian:trixie", engine="bubblewrap"), print).root
    return image_archive(trixie, tmp_path_factory.mktemp("image") / "image.tar")


@pytest.fixture(scope="module")
def docker(archive):
    with private_docker(archive) as engine:
        yield engine


@pytest.fixture(scope="module")
def podman(archive):
    with private_podman(archive) as engine:
        yield engine


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    return request.getfixturevalue(request.param)


def run_on(engine, harness, *settings):
    call = harness(f"runtime.image={IMAGE}", f"runtime.engine={engine.name}", *settings, *BRIEF, env=engine.variables)
    assert engine("ps", "--all", "--quiet").stdout == ""
    return call.records[-1]


def script(harness, text):
    return f"workload.path={write(harness.folder / 'bench' / 'mine.py', text)}"


def test_a_job_runs_and_passes_its_check(harness, engine):
    record = run_on(engine, harness, "model=tiny", "limits.memory=1g")
    assert (record["status"], record["correctness"]["passed"]) == ("ok", True), record["reason"]
    assert (record["host"]["container"]["engine"], record["host"]["container"]["libc"]) == (engine.name, "glibc 2.41")


def test_a_time_out_ends_the_container(harness, engine):
    hangs = "import signal, time\ndef step():\n    signal.signal(signal.SIGTERM, signal.SIG_IGN)\n    time.sleep(900)"
    record = run_on(engine, harness, script(harness, hangs), "limits.timeout=4")
    assert record["status"] == "timeout", record["reason"]


@pytest.mark.parametrize("victim", ["worker", "child"])
def test_a_kill_for_memory_in_docker(harness, docker, victim):
    fills = LOSES_A_CHILD.replace('subprocess.run([sys.executable, "-c", FILLS])', "exec(FILLS)")
    text = fills if victim == "worker" else LOSES_A_CHILD
    record = run_on(docker, harness, script(harness, text), "limits.memory=300m", "threads=1")
    assert (record["status"], record["memory"]["where"]) == ("oom", "host"), record["reason"]


def against_the_host(harness, engine, steps):
    # A step that sleeps may be taken for a wait, which is measured without turns.
    work = script(harness, "def step(): sum(range(100_000))"), f"measure.steps={steps}"
    work += ("measure.max_time=1s",)
    inside = f"runtime.image={IMAGE}", f"runtime.engine={engine.name}"
    return harness.start("versus", "runtime=container,host", *inside, *work, "--budget=1ms", env=engine.variables)


def test_a_worker_in_an_engines_container_takes_turns(harness, engine):
    records = harness.finish(against_the_host(harness, engine, 50)).records
    assert [(record["status"], bool(record["pair"]["turns"])) for record in records] == [("ok", True)] * 2


def test_a_stopped_container_does_not_outlive_a_killed_call(harness, docker):
    process = against_the_host(harness, docker, 10**6)
    wait_until(lambda: list(harness.folder.glob("outputs/*/*B/worker.log")))
    process.kill()
    harness.finish(process)
    wait_until(lambda: docker("ps", "--all", "--quiet").stdout == "", seconds=30)
    assert not list(harness.folder.rglob("result.json"))


def test_an_engines_own_error_is_quoted(harness, engine):
    record = run_on(engine, harness, script(harness, "def step(): pass"), "limits.memory=1m")
    assert record["status"] == "build_failed"
    assert record["reason"].startswith(f"{engine.name} could not run the container")
    assert "memory limit" in record["reason"]


def test_debian_comes_by_bubblewrap_when_the_engine_reaches_no_registry(harness, docker):
    call = harness("runtime=container", script(harness, "def step(): pass"), *BRIEF, env=docker.variables)
    assert (call.statuses, call.record["host"]["container"]["engine"]) == (["ok"], "bubblewrap")
    assert "docker can't get debian:trixie" in call.stderr


def test_under_rootless_docker_the_worker_is_this_user(archive):
    with private_docker(archive, rootless=True) as engine, tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        command = [sys.executable, "-c", TOUCHES_AS_NOBODY, folder]
        subprocess.run(command, env=os.environ | engine.variables, check=True, timeout=300)
        assert Path(folder, "made").stat().st_uid == NOBODY


@pytest.mark.parametrize("runtime", ["runtime=host", "runtime=container runtime.engine=bubblewrap"])
def test_a_child_that_the_kernel_kills_for_memory(harness, runtime):
    with memory_limited(600 * 2**20) as limited:
        call = harness(*runtime.split(), script(harness, LOSES_A_CHILD), *BRIEF, wrapper=limited)
    assert call.statuses == ["oom"]


def test_the_kill_of_other_work_in_the_same_control_group_is_not_ours():
    beside = """
import subprocess, sys
from harness.contract.memory_kills import MemoryKills
command = [sys.executable, "-c", "input(); b'x' * 2**29"]
other = subprocess.Popen(command, stdin=subprocess.PIPE)
kills = MemoryKills()
other.communicate(b"\\n")
print(other.returncode, kills.since())
print(subprocess.run(command, input=b"\\n").returncode, kills.since())
"""
    with memory_limited(100 * 2**20) as limited:
        done = subprocess.run([*limited, sys.executable, "-c", beside], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["-9 0", "-9 1"], done.stderr
