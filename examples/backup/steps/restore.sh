#!/bin/bash
# Unpacks the current set, oldest archive first, as it stood at this run.
set -euo pipefail

mkdir "$DEST/restored"
cd "$DEST/current"
sha256sum --check --quiet -- *.sha256
for newest in archive-rest/"$VSLS_RUN".tar.gz archive.*/"$VSLS_RUN".tar.gz; do
    for archive in "${newest%/*}"/*.tar.gz; do
        tar --extract --file "./$archive" --listed-incremental /dev/null --directory ../restored
    done
done
