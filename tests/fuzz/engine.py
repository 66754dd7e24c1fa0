"""One target under atheris. Usage: engine.py TARGET [libFuzzer's arguments]"""

import sys

import atheris

with atheris.instrument_imports(include=["gateway", "tests"]):
    from tests.fuzz.target import all_targets, scratch

    check = all_targets()[sys.argv[1]].check

with scratch():
    atheris.Setup([sys.argv[0], *sys.argv[2:]], check)
    atheris.Fuzz()
