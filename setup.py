"""Compile the kernels during the package build. All other metadata is in pyproject.toml.

Old Python versions must be able to run this file, so that pip reaches the `requires-python` check.
"""

import os
import sys

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = os.path.dirname(os.path.abspath(__file__))


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        sys.path.insert(0, ROOT)
        from fastnb.runtime.build import build_for_package  # noqa: PLC0415
        from fastnb.runtime.loader import BUILT_IMAGE_PATH, compute_source_key  # noqa: PLC0415

        packaged_image = os.path.join(self.build_lib, os.path.relpath(BUILT_IMAGE_PATH, ROOT))
        output_path = BUILT_IMAGE_PATH if self.editable_mode else packaged_image
        build_for_package(output_path, BUILT_IMAGE_PATH, compute_source_key(check_bounds=False))


class PlatformWheel(bdist_wheel):
    """A wheel tagged by platform only: the kernels are machine code that uses no Python ABI."""

    def get_tag(self) -> tuple[str, str, str]:
        self.root_is_pure = False
        platform = super().get_tag()[2]
        self.root_is_pure = True
        return "py3", "none", platform


setup(cmdclass={"build_py": BuildWithKernels, "bdist_wheel": PlatformWheel})
