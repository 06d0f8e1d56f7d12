from bench.cases import CASES
from bench.common import BASELINE, LIBRARIES


def pytest_addoption(parser):
    parser.addoption("--library", choices=list(LIBRARIES), default="mixwell", help="the library to time")


def pytest_generate_tests(metafunc):
    library = metafunc.config.getoption("library")
    if library == BASELINE:  # the same calls, in the interpreter that has the other build
        library = "mixwell"
    cases = [case for case in CASES if library in case.libraries]
    metafunc.parametrize(("case", "library"), [(case, library) for case in cases], ids=[case.name for case in cases])
