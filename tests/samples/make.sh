#!/bin/sh
# How the samples were made, in an empty folder. They are never made again: a later release adds a
# folder of its own. first/ is from before files had checksums, and before the last two commands.
set -e
python -c "import numpy as np; np.save('ramp.npy', np.arange(4 * 256).reshape(4, 16, 16) / 2**15)"
printf 'beam = "parallel"\nbins = 24\nbin_mm = 2\nviews = 4\narc_deg = 180\n' > geometry.toml
ctkit import ramp.npy --pixel-mm 2 -o images.h5
ctkit project images.h5 --geometry geometry.toml -o scans.h5
ctkit split scans.h5 --train 1 --val 1 --test 2 -o data
ctkit train data/train.h5 --val data/val.h5 --solver dd-bilateral-sup --steps 2 -o model.h5
ctkit reconstruct data/test.h5 --model model.h5 -o recon.h5
ctkit reconstruct data/test.h5 --solver tv-iterative --set iterations=20 -o data/tv.h5
ctkit score --scans data/test.h5 recon.h5 data/tv.h5 -o scores.h5
ctkit rank scores.h5 -o board.h5
ctkit stattest scores.h5 -o tests.h5

ctkit study job --record-failure failure.h5 -- ctkit info missing.h5
ctkit project images.h5 --geometry geometry.toml --shard 2/2 -o shard.h5
rm -r data ramp.npy geometry.toml
