pytest_plugins = ["normcheck.suites.plugin"]
