"""Each adapter's conformance test, in one line: `conform(env, may_skip=["scenes", ...])`."""

from sims.conformance.suite import check


def conform(env, may_skip=(), **options):
    """Fail if a check does, or if one is skipped that `may_skip` does not name.

    `options` are those of `check`: `task` and `tolerance`. With `pytest -s`, each result is shown.
    """
    report = check(env, **options)
    print(report)
    report.require(may_skip)
    return report
