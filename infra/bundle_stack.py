"""The build step that puts template.yaml and handlers/ into the wheel, under crux_cloud/_stack/.

The repository keeps one copy of each, at the top.
"""

from pathlib import Path

from setuptools.command.build_py import build_py


def _stack_files() -> list[str]:
    return ["template.yaml", *sorted(map(str, Path("handlers").glob("*.py")))]


class BuildWithStack(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # An editable install reads the checkout's own files.
            return
        for source in _stack_files():
            target = Path(self.build_lib, "crux_cloud", "_stack", source)
            self.mkpath(str(target.parent))
            self.copy_file(source, str(target))

    def get_source_files(self) -> list[str]:
        """Name what an sdist must hold to build the same wheel."""
        return [*super().get_source_files(), *_stack_files(), "infra/bundle_stack.py"]
