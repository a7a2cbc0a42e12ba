#!/usr/bin/env bash
# Measured data: the full scans of the Helsinki Tomography Challenge 2022, cut to 60 views and
# scored on the others.
# Usage: htc2022.sh DATA [OUT]     DATA holds the *_full.mat files of doi:10.5281/zenodo.8041800.
set -euo pipefail
data=$(cd -- "${1:?give the folder that holds the htc2022_*_full.mat files}" && pwd)
out=${2:-out/htc2022}
scans=()
while IFS= read -r file; do scans+=("$file"); done < <(find -L "$data" -name 'htc2022_*_full.mat' | sort)
if [ ${#scans[@]} -eq 0 ]; then
    echo "$data holds no htc2022_*_full.mat. Download the data set into it." >&2
    exit 1
fi
mkdir -p -- "$out"
cd -- "$out"

ctkit import "${scans[@]}" | ctkit degrade --views 60 -o sparse.h5
for solver in fbp tv-iterative; do
    ctkit reconstruct sparse.h5 --solver $solver -o recon/$solver.h5
done

ctkit score --scans sparse.h5 recon/*.h5 -o scores.h5
ctkit show --scans sparse.h5 recon/tv-iterative.h5 -o picture.png
ctkit rank scores.h5
echo
ctkit stattest scores.h5
