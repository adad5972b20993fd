#!/bin/sh
echo "$VSLS_JOB of run $VSLS_RUN is working"
sleep 0.3
