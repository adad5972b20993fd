#!/bin/sh
# Moves the item's file to this run's folder under $1, unless that is done already.
set -eu
mkdir -p "$1/$VSLS_RUN"
[ ! -e "$VSLS_FILE" ] || mv --backup=numbered -- "$VSLS_FILE" "$1/$VSLS_RUN/"
