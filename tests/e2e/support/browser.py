"""Shows a plan's page in a real browser."""

import shutil
import subprocess

import pytest


def rendered(page, folder):
    """The page's markup once its scripts have run."""
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [browser, *flags, f"--user-data-dir={folder}/profile", "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
