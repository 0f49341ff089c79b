import subprocess

from tests.calls import ROOT
from tests.support.conda_tools import conda_prefix


def test_the_workflow_passes_actionlint():
    actionlint = conda_prefix("actionlint 1.7.*") / "bin" / "actionlint"
    done = subprocess.run(
        [actionlint, ROOT / ".github/workflows/test.yml"], capture_output=True, text=True, timeout=900
    )
    assert (done.returncode, done.stdout) == (0, "")
