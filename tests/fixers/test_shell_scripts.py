"""A self-contained folder's shell scripts are followed to the programs that they start."""

import pytest

import fixers
from harness.packing.instructions import _MACHINES, _RUN

HERE = 'HERE=$(dirname "$(readlink -f "$0")")\n'
OUTSIDE = {
    "exec /usr/bin/env python3 x.py": "python3",
    "exec env -u B A=1 /opt/x/app": "/opt/x/app",
    "exec -a foo /opt/x/app": "/opt/x/app",
    "exec $HOME/miniconda3/bin/python x.py": "$HOME/miniconda3/bin/python",
    "~/bin/tool; echo": "$HOME/bin/tool",
    'PY=/usr/bin/python3\nexec "$PY"': "/usr/bin/python3",
    'exec "${PYTHON:-python3}" x.py': "python3",
    'exec "$(command -v python3)"': "python3",
    'CMD="python3 -u"; $CMD x.py': "python3",
    'exec "$(dirname "$0")/../m"': "/m",
    'exec "$HERE/../my app/bin/tool"': "/my app/bin/tool",
    'exec "$HERE/gone"': "/gone",
    'python3 x.py "$@"; "$HERE/bin/tool"': "python3",
    'ffmpeg "$@"\nexit $?': "ffmpeg",
    ". /opt/x/env.sh": "/opt/x/env.sh",
    'cd "$HERE" && /opt/x/app': "/opt/x/app",
    "cd /opt/x; ./app": "/opt/x/app",
    "if /opt/x/app; then :; fi": "/opt/x/app",
    "nohup nice -n 5 timeout 3 /opt/x/app >log 2>&1 &": "/opt/x/app",
    "V=$(echo | perl -v)": "perl",
    "sh -c 'node x.js'": "node",
    "/bin/sh /opt/x/start": "/opt/x/start",
    'go() { "$@"; }\ngo /opt/x/app a': "/opt/x/app",
    "case $1 in a) exit ;; b | c) /opt/x/app ;; esac": "/opt/x/app",
    'for each in a b; do /opt/x/app "$each"; done': "/opt/x/app",
    'if [ "$1" ]; then P=/opt/x/app; else P=$HERE/bin/tool; fi; "$P"': "/opt/x/app",
    "'''exec' /opt/x/python \"$0\"\n' '''\nimport os": "/opt/x/python",
}
UNJUDGED = ['exec "$@"', '"$JAVA_HOME/bin/java"', "./bin/tool", 'eval "$(cat x)"', 'nvidia-smi; "$HERE/bin/tool"']
UNJUDGED += ['"$HERE/bin/tool"; command -v notify-send && notify-send done']
SOUND = [
    r'D=`cd "\`dirname "$0"\`"; pwd`; exec "$D/bin/tool"',
    '"$HERE/bin/tool" || /bin/true; A+=(-x y); B+=" z"',
    'D=; if [ "$1" ]; then D=$HERE; else D=$HERE/.; fi; "$D/bin/tool"',
    'exec "$HERE/bin/tool" /etc/hosts',
    "exec >/dev/null 2>&1\nexec $HERE/bin/tool",
    'cd -- "`dirname "$0"`" || exit 1\nexec ./bin/tool',
    'export PATH="$HERE/bin:$PATH"\nexec env python3 x.py',
    'P=$HERE/bin/tool; [ -x "$P" ] || P=python3; exec "$P"',
    'if [ -f "$HERE/extra.sh" ]; then . "$HERE/extra.sh"; fi',
    '. "$HERE/settings"; exec "$TOOL"',
    "usage() {\n cat <<-EOF\n\tpython3 isn't needed\n\tEOF\n}\nusage; n=$((1 + (2 * 3))); echo 'a; perl' # node",
    'command -v python3 >/dev/null && echo "$(/usr/bin/uname)"',
    'while [ $# -gt 0 ]; do case "$1" in (-h|--help) exit;; python) shift;; *) break\nesac; done',
    'S=$0; while [ -h "$S" ]; do S=$(ls -ld "$S" | sed "s/.*> //"); done; "${S%/*}/bin/tool"',
    "'''exec' \"$HERE/bin/python3\" \"$0\"\n' '''\nimport os",
]


@pytest.fixture
def judge(tmp_path):
    top = tmp_path / "my app"

    def check(text):
        files = dict.fromkeys(["bin/tool", "bin/python3", "python/bin/python3"], "#!/bin/sh\n")
        for name, content in {**files, "settings": "TOOL=$HERE/bin/tool", "run": text}.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(content)
            (top / name).chmod(0o755)
        report = fixers.check(top, self_contained=True)
        return [*report.errors, *report.warnings]

    return check


@pytest.mark.parametrize("lines", OUTSIDE)
def test_a_command_from_outside_is_named(judge, lines):
    [finding] = judge(f"#!/bin/sh\n{HERE}{lines}\n")
    assert (finding.kind, finding.severity, finding.files) == ("outside-script", "error", ("run",))
    assert finding.libraries[0].endswith(OUTSIDE[lines])


@pytest.mark.parametrize("lines", UNJUDGED)
def test_a_command_in_doubt_is_not_judged(judge, lines):
    assert [finding.kind for finding in judge(f"#!/bin/sh\n{HERE}{lines}\n")] == ["not-judged"]


@pytest.mark.parametrize("lines", SOUND)
def test_a_script_that_stays_inside_passes(judge, lines):
    assert judge(f"#!/bin/sh\n{HERE}{lines}\n") == []


@pytest.mark.parametrize("target", _MACHINES)
def test_a_packs_own_script_is_followed_to_its_python(judge, target):
    text = _RUN.format(machines=_MACHINES[target], target=target, variables="export A='b c'")
    assert judge(text) == []
    assert judge(text.replace("$here/python/bin", "$here/../bin"))[0].kind == "outside-script"
