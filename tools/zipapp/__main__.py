"""The zipapp's entry. Python compiles it at every start, so it is short; and it must parse on 3.6.

All that may be imported later is read now, since the file may be replaced under a long run.
"""

import marshal
import sys
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER

if sys.version_info < (3, 9):
    from hand_over import hand_over

    hand_over()

archive = sys.modules[__name__].__loader__
try:
    modules = marshal.loads(archive.get_data("bytecode/" + MAGIC_NUMBER.hex()))
except OSError:
    modules = {path: archive.get_data(path).decode() for path in archive.get_data("modules").decode().split()}
zones = archive.get_data("tzdata.zip")


class Bundled:
    def find_spec(self, name, *_):
        if name.startswith("tzdata"):
            return __import__("bundled_zones").find_spec(name, zones)
        for path in (name.replace(".", "/") + ending for ending in (".py", "/__init__.py")):
            if path in modules:
                spec = ModuleSpec(name, self, origin=path, is_package=path.endswith("/__init__.py"))
                spec.has_location = True
                return spec
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        path = module.__file__
        module.__file__ = archive.archive + "/" + path
        code = modules[path]
        exec(compile(code, path, "exec") if isinstance(code, str) else marshal.loads(code), vars(module))


del sys.path[0]
sys.meta_path.insert(0, Bundled())
__import__("vsls.__main__")
