#!/bin/bash
# How many of a sample's bases are G or C.
set -euo pipefail
mkdir -p "work/$VSLS_RUN"
bases=$(grep -v '^>' "$VSLS_FILE" | tr -d '\n')
gc=${bases//[^GC]/}
printf '%s\t%s\t%s\n' "$VSLS_ITEM" "${#gc}" "${#bases}" >"work/$VSLS_RUN/$VSLS_JOB.tsv"
