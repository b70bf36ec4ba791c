import sys

from benchmarks.render import write_docs

try:
    write_docs()
except ValueError as error:
    sys.exit(str(error))
