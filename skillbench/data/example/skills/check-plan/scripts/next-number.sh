#!/bin/sh
# Run it in the project's folder. It prints the number for a new decision record.
ls docs/decisions | awk '$0 + 0 > last { last = $0 + 0 } END { printf "%04d\n", last + 1 }'
