import pytest

from tests.shared import SHARED


@pytest.hookimpl(wrapper=True, tryfirst=True)  # so that its line comes last
def pytest_terminal_summary(terminalreporter):
    """A green run without the shared files has checked much less, and should say so."""
    yield
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum("GRAMSERVE_SHARED" in str(report.longrepr) for report in skipped):
        line = f"{count} TESTS OR TEST FILES DID NOT RUN: {SHARED} lacks their files"
        terminalreporter.write_sep("!", line, red=True, bold=True)
