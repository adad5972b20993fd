#!/bin/bash
# Keeps the newest $SETS verified sets, and removes all that is older than those.
set -euo pipefail
cd "$DUMPS"
touch "$VSLS_RUN/verified"
oldest=$(printf '%s\n' */verified | tail -n "$SETS" | sed -n '1s,/.*,,p')
for set in [0-9]*Z; do
    if [[ $set < $oldest ]]; then rm -rv -- "$set"; fi
done
