import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support", "tests.rules", "tests.crashes")

from tests.receivers import MailServer, WebServer  # noqa: E402
from tests.support import ROOT, Chain, build_zipapp, call, require  # noqa: E402

RELEASES = {1: "dd624cd"}  # by format


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a repository of its own."""
    require((ROOT / ".git").exists(), "a git checkout")
    for name in call("git", "ls-files", "-co", "--exclude-standard", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        call("git", *command.split(), cwd=tmp_path / "checkout")
    return tmp_path / "checkout"


@pytest.fixture
def make_chain(tmp_path):
    chains = []

    def make(name="chain"):
        chains.append(Chain(tmp_path / name, tmp_path / f"scratch-{len(chains)}"))
        return chains[-1]

    yield make
    for chain in chains:
        chain.kill_everything()


@pytest.fixture
def chain(make_chain):
    return make_chain()


@pytest.fixture(scope="session")
def zipapp(tmp_path_factory):
    return build_zipapp(tmp_path_factory.mktemp("dist") / "vsls.pyz")


@pytest.fixture(params=["installed", "zipapp"])
def either(chain, request):
    """A chain that is driven by the installed command, and then one by the zipapp."""
    if request.param == "zipapp":
        chain.program = [sys.executable, "-IS", request.getfixturevalue("zipapp")]
    return chain


@pytest.fixture(scope="session", params=RELEASES.values())
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", request.param, "vsls"], cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, "the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return str(folder)


@pytest.fixture
def serve():
    with ExitStack() as servers:

        def start(server):
            if isinstance(server, MailServer):
                server.start()
            servers.callback(server.stop)
            return server

        yield start


@pytest.fixture
def web(chain, serve):
    server = serve(WebServer())
    chain.environment["HOOK"] = server.url
    return server
