#!/bin/bash
# Archives one subfolder or, without an item, all that the subfolders leave out.
set -euo pipefail
shopt -s nullglob

folder=$(realpath "$DEST/current")/$VSLS_JOB
mkdir -p "$folder"
cd "$SOURCE"
if [ -n "$VSLS_ITEM" ]; then
    what=("./$VSLS_ITEM")
else
    what=(--anchored --no-wildcards)
    for subfolder in */; do what+=("--exclude=./${subfolder%/}"); done
    what+=(.)
fi

# tar's index of what is archived advances only once the archive is whole, so a rerun loses nothing.
previous=$(find "$folder" -name '*.index' ! -name "$VSLS_RUN.*" | sort | tail -n 1)
cp "${previous:-/dev/null}" "$folder/index.part"
tar --create --gzip --no-unquote --file "$folder/archive.part" --listed-incremental "$folder/index.part" "${what[@]}"
mv "$folder/archive.part" "$folder/$VSLS_RUN.tar.gz"
mv "$folder/index.part" "$folder/$VSLS_RUN.index"
echo "${previous:+incremental, }$(du -h "$folder/$VSLS_RUN.tar.gz")"
