#!/bin/sh
set -eu
mkdir -p work/in
day=$(echo "$VSLS_WINDOW_START" | cut -c 1-10 | tr -d -)
{
    echo region,sale,amount
    for region in alps baltic coast delta east fjords highlands islands lakes north south west; do
        seq 100 | sed "s/.*/$region,&,&0/"
    done
} >"work/in/partner_$day.csv"
