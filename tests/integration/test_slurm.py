import pytest

from tests.calls import BRIEF, wait_until, write
from tests.private_slurm import private_slurm

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("slurm")]
LAUNCHER = "hydra/launcher=submitit_slurm"
# Seed 1 waits until it is let go.
SCRIPT = """
import pathlib, time
here = pathlib.Path(__file__).parent
def setup(job):
    (here / f"started-{job.seed}").touch()
    while job.seed == 1 and not (here / "go").exists():
        time.sleep(0.1)
def step():
    pass
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with private_slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def waiting_sweep(harness, tmp_path):
    # The environment is built out here, where there is a network.
    assert harness("model=tiny", *BRIEF, f"output={tmp_path / 'warm'}").status == 0
    write(tmp_path / "mine.py", SCRIPT)
    return (
        "-m",
        LAUNCHER,
        "workload.path=mine.py",
        "seed=0,1,2",
        "resume=true",
        "hydra.launcher.cpus_per_task=2",
        *BRIEF,
    )


def test_a_sweep_gives_the_same_kinds_of_record_as_a_local_one(harness, slurm):
    sweep = ("model=tiny", "dtype=float32,float64", "batch=1,30000", "limits.memory=1g", *BRIEF)
    local = {record["point_id"]: record for record in harness(*sweep, "threads=1").records}
    call = harness("-m", LAUNCHER, *sweep, wrapper=slurm.inside)
    assert call.status == 0, call.stderr
    remote = call.records[4:]
    assert sorted(record["status"] for record in remote) == ["ok", "oom", "unsupported", "unsupported"]
    for record in remote:
        assert (record["status"], list(record)) == (
            local[record["point_id"]]["status"],
            list(local[record["point_id"]]),
        )
        assert (record["host"]["slurm_job"] is None) == (record["status"] == "unsupported")
    script = next(call.store.rglob("*_submission.sh")).read_text()
    assert all(f"#SBATCH --{each}" in script for each in ("time=15", "mem=2GB", "cpus-per-task=1"))


def test_cancelled_jobs_are_interrupted_and_resume_completes_them(harness, slurm, waiting_sweep, tmp_path):
    process = harness.start(*waiting_sweep, "seed=0,1,2,3", wrapper=slurm.inside)
    wait_until((tmp_path / "started-1").exists, 120)
    jobs = {line.partition("_")[2]: line for line in slurm("squeue", "--noheader", "--array", "--format=%i").split()}
    slurm("scancel", jobs["2"], jobs["1"])
    call = harness.finish(process)
    by_seed = sorted((record["request"]["seed"], record["status"]) for record in call.records)
    assert (call.status, [status for _, status in by_seed]) == (1, ["ok", "interrupted", "interrupted", "ok"])

    (tmp_path / "go").touch()
    call = harness(*waiting_sweep, "seed=0,1,2,3", wrapper=slurm.inside)
    assert (call.status, call.statuses[4:]) == (0, ["ok", "ok"])
    assert {record["request"]["threads"] for record in call.records} == {2}


def test_resume_waits_for_what_is_still_queued(harness, slurm, waiting_sweep, tmp_path):
    process = harness.start(*waiting_sweep, wrapper=slurm.inside)
    wait_until((tmp_path / "started-1").exists, 120)
    process.kill()
    harness.finish(process)
    process = harness.start(*waiting_sweep, wrapper=slurm.inside)
    assert any("Waiting for 2 jobs" in line for line in process.stderr)
    (tmp_path / "go").touch()
    call = harness.finish(process)
    assert (call.status, call.statuses) == (0, ["ok"] * 3)
    assert len({record["sweep_id"] for record in call.records}) == 1


def test_a_store_or_cache_that_the_node_cannot_see_is_refused(harness, slurm):
    store = harness(LAUNCHER, f"output={slurm.unshared}", wrapper=slurm.inside)
    cache = harness(LAUNCHER, env={"RIGBENCH_CACHE": slurm.unshared}, wrapper=slurm.inside)
    assert (store.status, cache.status) == (2, 2)
    assert "can't see" in store.stderr
    assert "RIGBENCH_CACHE" in cache.stderr
    assert not list(slurm.unshared.iterdir())
