#!/usr/bin/env bash
# Clinical slices at a low dose: two learned solvers and TV, judged on patients they never saw.
# Usage: clinical.sh DATA [OUT]     DATA is a folder tree of DICOM CT series, of 5 patients or more.
# BUDGET sets each solver's training time.
set -euo pipefail
data=$(cd -- "${1:?give the folder that holds the DICOM series}" && pwd)
out=${2:-out/clinical}
mkdir -p -- "$out"
cd -- "$out"

# With all 576 views, noise at this coarse grid would be less than the Hann filter's blur.
ctkit import "$data" --size 128 --pixel-mm 3.2 |
    ctkit project --geometry mayo |
    ctkit degrade --views 144 |
    ctkit simulate-noise --i0 1e4 |
    ctkit split --train 0.6 --val 0.1 --test 0.3 -o data

for solver in dd-supervised learned-primal-dual; do
    ctkit train data/train.h5 --val data/val.h5 --solver $solver --budget "${BUDGET:-2m}" \
        --resume -o models/$solver.h5
    ctkit reconstruct data/test.h5 --model models/$solver.h5 -o recon/$solver.h5
done
for solver in fbp tv-iterative; do
    ctkit reconstruct data/test.h5 --solver $solver -o recon/$solver.h5
done

ctkit score --scans data/test.h5 recon/*.h5 -o scores.h5
ctkit show --scans data/test.h5 recon/{dd-supervised,learned-primal-dual}.h5 -o picture.png
ctkit rank scores.h5
echo
ctkit stattest scores.h5
