#!/usr/bin/env bash
# Run the breast study through a real Slurm, and check that every job went through it.
# Usage, as root and with ctkit on the PATH: check_slurm.sh
set -euo pipefail
[ -n "${SLURM_JOBS_LOG:-}" ] || exec "$(dirname "$0")/with_slurm.sh" "$0"
study=$(mktemp -d)
trap 'rm -rf "$study"' EXIT

ctkit study init breast "$study"
jobs=$(make -n -C "$study" SCALE=smoke | grep -c 'study job')
make -C "$study" -j 8 SCALE=smoke SLURM=yes
test -s "$study/smoke/report.html"
test "$(ctkit study failures "$study" --format json)" = '[]'
completed=$(grep -c JobState=COMPLETED "$SLURM_JOBS_LOG")
echo "Slurm completed $completed jobs, of $jobs in the study."
test "$completed" = "$jobs"
