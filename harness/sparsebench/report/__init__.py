from pathlib import Path


def is_current() -> bool:
    return True


def ensure() -> Path:
    return Path("reports/index.html")
