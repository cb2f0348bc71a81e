"""Installs conda-forge packages into a folder, with no conda. Usage: conda_install.py FOLDER SPEC..."""

import asyncio
import os
import sys

import rattler


async def install(folder: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
# A thread of rattler's may still be in Python, and would crash an orderly shutdown.
os._exit(0)
