"""A step that notes its VSLS_PLACE in the ledger, and waits for go/all."""

# mkdir fails if another job has the same place.
IN_PLACE = """#!/bin/sh -e
mkdir "$PLACES/$GPU"
echo "begin $VSLS_JOB $GPU" >>"$PLACES/ledger"
until [ -e "$PLACES/go/all" ]; do sleep 0.02; done
echo "end $VSLS_JOB" >>"$PLACES/ledger"
rmdir "$PLACES/$GPU"
"""
USES_PLACE = 'step = "place.sh" | env = { GPU = "$VSLS_PLACE" }'


def with_places(chain, folder):
    chain.environment["PLACES"] = str(folder)
    return chain.write("place.sh", IN_PLACE)


def places_in(ledger):
    return sorted({line.split()[2] for line in ledger if line.startswith("begin")})
