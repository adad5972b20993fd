import random
import subprocess

import pytest

from tests.support import until

GIVEN = {"SET": "a b*", "EMPTY": "", "HOME": "/home/x"}
PLAIN = ["x", "Y1", "/usr/bin", ":", "=", ".", "-", "é", "#", "%", "~", "*", "@", ",", "!", "]"]


def pieces(rng, quoted, depth=0):
    """Shell text that bash takes for (part of) one word."""

    def reference():
        operator = rng.choice([":-", "-", ":+", "+"])
        inside = pieces(rng, quoted, depth + 1) + rng.choice(["", " z"])
        return f"${{{rng.choice(['SET', 'EMPTY', 'UNSET'])}{operator}{inside}}}"

    def in_quotes():
        if quoted:
            return rng.choice([" ", "\t", "\n", " # ", ";", "&", "(", "$ ", *["'", "}"] * (not depth)])
        return rng.choice([f'"{pieces(rng, True)}"', "'" + "".join(rng.choices('a $\\"`#\n~{}', k=3)) + "'"])

    kinds = [
        lambda: rng.choice(PLAIN),
        lambda: rng.choice(PLAIN),
        lambda: rng.choice(["$SET/", "${SET}", "$EMPTY.", "${SET:?why}", "${EMPTY?}", "${BEFORE}", ":~/b", "$/"]),
        lambda: "\\" + rng.choice('$\\"`n #'),
        in_quotes,
        *[reference] * (depth < 2),
    ]
    return "".join(rng.choice(kinds)() for _ in range(rng.randrange(5)))


def generated(seed, count):
    rng, lines = random.Random(seed), ["BEFORE=first"]
    for number in range(count):
        value = pieces(rng, False).replace("~-", "~/")  # bash's $OLDPWD
        head, tail = rng.choice(["", "", "  ", "export "]), rng.choice(["", "", "  # note", "\t", "\n\n# it's $(x)"])
        lines += [f"{head}V{number}={value}{tail}", *[f"BEFORE=${{V{number}:+is set}}"] * (number % 7 == 0)]
    return "\n".join(lines) + "\n"


def seen_by_step(chain, text):
    chain.write("a.env", text)
    chain.define('[a] | env_file = "a.env" | step = "env" | args = "-0"').run("start", env=GIVEN)
    return ours_in((chain / "runs/latest/a.log").read_bytes())


def ours_in(environment):
    pairs = (entry.split("=", 1) for entry in environment.decode().split("\0") if entry)
    return {name: value for name, value in pairs if name[0] == "V" and name[1:].isdigit()}


@pytest.mark.parametrize("seed", range(3))
def test_generated_lines_give_what_bash_gives(either, seed):
    ours = seen_by_step(either, generated(seed, 1500))
    bash = subprocess.run(
        ["bash", "-euac", ". ./a.env; exec /usr/bin/env -0"], cwd=either.root, env=GIVEN, capture_output=True
    )
    assert bash.stderr == b""
    assert len(ours) == 1500
    assert ours == ours_in(bash.stdout)


LINES = {
    "$HOME/x": "/home/x/x",
    "${EMPTY:-d}": "d",
    "${UNSET:-${HOME}-x}": "/home/x-x",
    "${SET:+y}": "y",
    r'"pa\$s"': "pa$s",
    r"'\\host\share'": r"\\host\share",
    "  # note": "",
    "'$(x) `y` $$'": "$(x) `y` $$",
    "~root/x": "/root/x",
    # Bash can't read these, and they can mean only one thing.
    " two  words  # note": "two  words",
    "https://example.org/?a=1&b=(2)": "https://example.org/?a=1&b=(2)",
    "-Xmx1g -Duser.zone=UTC": "-Xmx1g -Duser.zone=UTC",
    "${VSLS_WINDOW_END:%Z}": "UTC",
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_lines_as_people_write_them(either, ending):
    text = ending.join(f"V{number}={line}" for number, line in enumerate(LINES))
    assert seen_by_step(either, text) == {f"V{number}": value for number, value in enumerate(LINES.values())}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("$BASE/hunter2", "$BASE is not set; for a literal $, put the value in single quotes"),
        ("pa$hunter2", "single quotes"),
        ("${EMPTY:?give it a value}", "$EMPTY is empty: give it a value"),
        *((line, "need a shell") for line in ("$(hunter2)", '"`hunter2`"', "hunter2$$", "$2a$hunter2", "$'hunter2'")),
        *((line, "write a variable as") for line in ("${SET%hunter2}", "${SET:=hunter2}", "${A:-" * 1000)),
        ("hunter2's", "a quote is not closed"),
        ("hunter2 B=2", "more follows"),
        ("hunter2; export A", "semicolon"),
    ],
)
def test_what_cannot_be_read_is_refused_by_line_and_never_quoted(chain, line, expected):
    chain.write("a.env", f'FIRST="one\ntwo"\nA={line}\n')
    text = chain.define('[a] | NOTE | env_file = "a.env"').run("start", code=2, env=GIVEN)
    assert "a.env: line 3: A: " in text
    assert expected in text
    assert "hunter2" not in text


def test_job_files_have_the_same_dollar_syntax(chain):
    chain.define('[a] | step = "echo" | args = ["${EMPTY:-${HOME}/d}", "${SET:+y}${UNSET+n}", "$$ \'$SET\' }"]')
    chain.run("start", env=GIVEN)
    assert chain.log("a") == "/home/x/d y $ 'a b*' }\n"
    assert "say where" in chain.define('[a] | cwd = "${UNSET:?say where}"').run("start", code=2)


def test_a_parameter_wins_also_in_what_is_built_from_it(chain):
    chain.write("a.env", "TARGET=production\nURL=db.${TARGET}\nPATH=$PATH:/x\n")
    chain.define('[a] | env_file = "a.env" | run = "echo $URL ${PATH##*:}"').run("start", "TARGET=staging")
    assert chain.log("a") == "db.staging /x\n"


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("A=xxxxxxxxxx\n" + "A=${A}${A}\n" * 60, ""),
        (f"A={'x' * 100_000}\n" + "".join(f"V{number}=$A\n" for number in range(50_000)), ""),
        (f"A={'x' * 100_000}\n", 'env = { B = "$A$A" }'),
        (f"A={'x' * 100_000}\n", f"args = {['$A'] * 100}"),
        ("", f"only_if = ': {'é' * 90_000}'"),
    ],
    ids=["doubling", "many", "env", "args", "accents"],
)
def test_what_linux_would_not_pass_to_a_step_is_refused_before_the_run(chain, text, table):
    chain.write("a.env", text)
    chain.prefix = ["sh", "-c", 'ulimit -v 500000; exec "$@"', "-"]
    assert "Linux passes" in chain.define(f'[a] | NOTE | env_file = "a.env" | {table}').run("check", code=2)


@pytest.mark.parametrize("command", ["tick", "start"])
@pytest.mark.parametrize("content", [None, "not a line"])
def test_a_notifier_that_needs_nothing_from_a_bad_default_env_file_tells_of_it(chain, command, content):
    chain.write("a.env", "HOOK=http://127.0.0.1:1/")
    chain.define(
        '[master] | schedule = "daily 06:00" | [master.defaults] | env_file = "a.env" | env = { B = "$HOOK" } | '
        '[notify.x] | run = "cat >>told" | [notify.hook] | webhook = "$HOOK" | [a] | NOTE'
    ).run("tick", now="2030-01-01T12:00+00:00")
    chain.write("a.env", content) if content else (chain / "a.env").unlink()
    chain.run(command, now="2030-01-02T06:00+00:00", code=2)
    until(lambda: any("env_file a.env" in line for line in chain.lines("told")))
    until(lambda: any("$HOOK is not set (env_file a.env" in message["reason"] for message in chain.status()["unsent"]))
