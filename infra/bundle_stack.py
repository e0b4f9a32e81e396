"""The build step that puts template.yaml, handlers/ and the recipe into the wheel, under crux_cloud/_stack/.

The repository keeps one copy of each, at the top, where SAM expects them.
"""

from pathlib import Path

from setuptools.command.build_py import build_py

_OUTDATED = (
    "This project is too old for its crux-cloud. Run `crux upgrade`, and ignore the advice below about handlers."
)


def _stack_files() -> list[str]:
    return ["template.yaml", "infra/build_function.py", *sorted(map(str, Path("handlers").glob("*.py")))]


class BuildWithStack(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # An editable install reads the checkout's own files.
            return
        for source in _stack_files():
            target = Path(self.build_lib, "crux_cloud", "_stack", source)
            self.mkpath(str(target.parent))
            self.copy_file(source, str(target))
        self._stop_the_first_build_script()

    def _stop_the_first_build_script(self) -> None:
        """That of release 0.1 checks no version, and would ship this library with a template too old for it.

        It runs none of the library's code either. But it prints the first bad line of a requirement's file that
        doesn't compile, and then refuses a requirement that has a folder named as one of the project's. So such a
        file is installed as data, under handlers/. Later build scripts remove it.
        """
        stopper = Path(self.get_finalized_command("build").build_base, "outdated_project.py")
        stopper.write_text(f"{_OUTDATED}\n", encoding="utf-8")
        self.distribution.data_files = [("handlers", [str(stopper)])]

    def get_source_files(self) -> list[str]:
        """Name what an sdist must hold to build the same wheel."""
        return [*super().get_source_files(), *_stack_files(), "infra/bundle_stack.py"]
