"""A build that reports success gives functions that can start."""

import platform
import subprocess
import tarfile

import pytest

from tests.building.conftest import APP, OTHER_ARCHITECTURE, crux_yaml
from tests.building.wheels import made_up_wheel

EXTENSION = """
#include <Python.h>
int price(void);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) { price(); return PyModule_Create(&module); }
"""
SETUP = """
from setuptools import Extension, setup
linking = dict(libraries=["pricing"], library_dirs=[{0!r}], runtime_library_dirs=[{0!r}])
setup(name="fast", version="1.0", ext_modules=[Extension("fast", ["fast.c"], **linking)])
"""


def compiled(folder, name, source="int price(void) { return 7; }", *options):
    folder.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / name, *options]
    subprocess.run(command, input=source.encode(), check=True)
    return (folder / name).read_bytes()


def for_another_processor(binary):
    machine = {"aarch64": 62, "x86_64": 183}[platform.machine()]
    return binary[:18] + machine.to_bytes(2, "little") + binary[20:]


def test_an_extension_that_needs_a_library_of_this_machines_is_refused_until_that_ships(project, tmp_path):
    library = compiled(tmp_path / "system", "libpricing.so")
    project.write({"../fast-1.0/fast.c": EXTENSION, "../fast-1.0/setup.py": SETUP.format(str(tmp_path / "system"))})
    with tarfile.open(tmp_path / "fast-1.0.tar.gz", "w:gz") as source_only:
        source_only.add(tmp_path / "fast-1.0", "fast-1.0")
    project.require(tmp_path / "fast-1.0.tar.gz")
    project.write({"app.py": f"import fast\n{APP}"})
    assert "fast 1.0 has no wheel" in (refusal := project.refusal()) and "needs libpricing.so" in refusal

    project.write({"lib/libpricing.so": library})
    assert "Imported app:app from the package" in project.build()


def test_a_published_wheel_that_needs_such_a_library_is_refused_if_the_app_loads_it(project, tmp_path):
    compiled(tmp_path, "libpricing.so")
    linking = ["-Wl,--no-as-needed", f"-L{tmp_path}", "-lpricing", f"-Wl,-rpath,{tmp_path}"]
    files = {"boosted/core.so": compiled(tmp_path, "core.so", "int one;", *linking)}
    files["boosted/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/core.so')"
    project.require(made_up_wheel(tmp_path, "boosted", files, f"py3-none-manylinux_2_17_{platform.machine()}"))
    assert "boosted/core.so needs libpricing.so, which Lambda may lack" in project.build()
    project.write({"app.py": f"import boosted\n{APP}"})
    assert "boosted/core.so needs libpricing.so" in project.refusal()


def test_a_layer_may_bring_a_module_but_not_one_of_the_projects_own(project):
    project.write({"crux.yaml": crux_yaml(function="Layers: [arn]"), "app.py": f"import from_the_layer\n{APP}"})
    assert "a layer must bring: ModuleNotFoundError: No module named 'from_the_layer'" in project.build()
    project.write({"from_the_layer.py": "", ".gitignore": "from_*"})
    assert "!PATH" in project.refusal()


def test_a_binary_for_another_system_is_refused(project, tmp_path):
    foreign = for_another_processor(compiled(tmp_path, "own.so"))
    project.write({"tools/convert": foreign})
    assert f"tools/convert is built for {OTHER_ARCHITECTURE}" in project.refusal()
    project.write({"tools/convert": b"\xcf\xfa\xed\xfe"})
    assert "tools/convert is built for a system other than Linux" in project.refusal()

    project.write({".cruxignore": "tools"})
    project.require(made_up_wheel(tmp_path, "mislabelled", {"mislabelled/core.so": foreign}))
    assert f"its mislabelled/core.so is built for {OTHER_ARCHITECTURE}" in project.refusal()


def test_a_binary_that_needs_a_newer_glibc_is_refused(project):
    compiled(
        project.path, "threads.so", "#include <pthread.h>\nint wait_for(pthread_t t) { return pthread_join(t, 0); }"
    )
    project.write({"crux.yaml": crux_yaml(runtime="python3.11")})
    assert "threads.so needs GLIBC_2.34" in project.refusal()


@pytest.mark.parametrize("megabytes", [260, 225])  # The second is too much only with the requirements' bytecode.
def test_too_large_a_package_is_refused_with_its_largest_files(project, megabytes):
    project.write({"data/model.bin": b""})
    with (project.path / "data/model.bin").open("wb") as file:
        file.truncate(megabytes * 1024**2)
    assert "Lambda's limit is 250 MB" in (refusal := project.refusal())
    assert f"{megabytes} MB  data/model.bin" in refusal


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import pytest", "No module named 'pytest'"),  # The build's own environment has it.
        ("import os; os.environ['SET_IN_THE_SHELL']", "KeyError: 'SET_IN_THE_SHELL'"),
        ("open('.env')", "FileNotFoundError"),
        ("open('app.log', 'a')", "only /tmp can be written to"),
        ("import ctypes; ctypes.CDLL('libsqlite3.so.0')", "libsqlite3.so.0, which is neither on Lambda nor"),
        ("import socket\ntry: socket.gethostbyname('localhost')\nexcept OSError: pass\nmisspelt", "NameError"),
        ("app = None", "'app:app' is not an App"),
    ],
)
def test_an_app_that_could_not_be_imported_on_lambda_is_refused(project, monkeypatch, code, cause):
    monkeypatch.setenv("SET_IN_THE_SHELL", "1")
    project.write({"app.py": f"{APP}{code}\n", ".env": ""})
    assert cause in project.refusal()


def test_a_refusal_leaves_no_earlier_build_to_deploy_and_the_import_can_be_left_out(project):
    project.build()
    project.write({"app.py": f"{APP}open('/mnt/shared/settings')\n"})
    assert "--no-import-check" in project.refusal()
    assert "Imported" not in project.build("--no-import-check")


def test_the_app_is_imported_with_each_functions_own_variables(project):
    variables = "Environment: {Variables: {TABLE: !Ref Table, PORT: !ImportValue port, N: !Ref 'AWS::NoValue'}}"
    project.write({"app.py": f"import os\nos.environ['TABLE'], int(os.environ['PORT']), int(os.getenv('N', 5))\n{APP}"})
    project.write({"crux.yaml": crux_yaml(function=variables)})
    assert "Only a deploy can tell PORT" in project.refusal()
    project.build(PORT="5432")

    of_the_worker = "Resources: {WorkerFunction: {Properties: {Environment: {Variables: {TABLE: t, PORT: 1}}}}}"
    project.write({"crux.yaml": crux_yaml() + of_the_worker})
    assert "ApiFunction couldn't start" in project.refusal()


def test_an_import_that_calls_a_service_reaches_nothing_and_is_reported_as_half_checked(project):
    call = "boto3.client('ssm', endpoint_url='http://127.0.0.1:9').get_parameter(Name='secret')"
    project.write({"app.py": f"import boto3\n{call}\n{APP}"})
    assert "uses the network as it is imported" in project.build()


def test_a_build_for_another_processor_is_imported_with_this_machines_wheels(project):
    project.write({"crux.yaml": crux_yaml(architecture=OTHER_ARCHITECTURE)})
    assert "with this machine's wheels" in project.build()
    assert not [name for name in project.shipped if platform.machine() in name]
    project.write({"app.py": f"import pytest\n{APP}"})
    assert "No module named 'pytest'" in project.refusal()


def test_a_function_of_the_users_shares_the_package_or_brings_code_that_needs_no_build(project):
    def with_function(properties):
        function = f"{{Type: 'AWS::Serverless::Function', Properties: {{{properties}}}}}"
        override = "RunQueue: {Properties: {DelaySeconds: 0}}"
        project.write({"crux.yaml": f"{crux_yaml()}Resources: {{Report: {function}, {override}}}"})

    project.write({"report/main.py": "def handle(event, context): ..."})
    with_function("Handler: report.main.handle")
    assert "overrides the library's Resources.RunQueue.Properties.DelaySeconds" in project.build()
    assert project.template["Resources"]["Report"]["Properties"]["CodeUri"] == "crux-functions.zip"
    with_function("Handler: report.main.handler")
    assert "has no attribute 'handler'" in (refusal := project.refusal()) and "Report couldn't start" in refusal

    with_function("Handler: index.handle, InlineCode: pass")
    project.build()
    assert "CodeUri" not in project.template["Resources"]["Report"]["Properties"]

    project.write({"crux-functions.zip": "an earlier build"})
    with_function("Handler: main.handle, CodeUri: report, Environment: {Variables: {Location: report}}")
    project.build()
    assert project.template["Resources"]["Report"]["Properties"]["CodeUri"] == "../../report"
    assert project.template["Resources"]["Report"]["Properties"]["Environment"]["Variables"] == {"Location": "report"}
    assert project.template["Resources"]["ApiFunction"]["Properties"]["CodeUri"] == "crux-functions.zip"
    project.write({"report/requirements.txt": "idna"})
    assert "Report has code of its own to be built" in project.refusal()
