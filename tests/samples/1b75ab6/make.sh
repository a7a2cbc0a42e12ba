#!/bin/sh
# How this folder was made by release 1b75ab6, in an empty folder. It is never made again.
set -e
mkdir files
ctkit phantom ellipses -n 8 --size 24 --seed 5 -o files/images.h5
ctkit project files/images.h5 --geometry breast | ctkit simulate-noise --i0 1e4 |
    ctkit split --train 4 --val 2 --test 2 -o lab

# A model of each family that has any, and of each solver that is new since be5edc3.
model() {
    name=$1
    shift
    ctkit train lab/train.h5 --val lab/val.h5 --solver "$name" --steps 6 --threads 1 \
        --set precision=float32 --set learning_rate=0.01 "$@" -o "models/$name.h5"
    ctkit reconstruct lab/test.h5 --model "models/$name.h5" --steps 8 --threads 1 \
        -o "models/images/$name.h5"
}
for name in tv-iterative-sup wu-2015-trainable faithful-compact; do model $name; done
for name in fbpconvnet dd-supervised sparse2inverse pnp; do
    model $name --set width=4 --set levels=2
done
model itnet --set width=4 --set levels=2 --set iterations=2 --set pretraining_steps=2
model fastdiff-flow-px-con --set width=4 --set iterations=4

ctkit score --scans lab/test.h5 models/images/*.h5 -o files/scores.h5
ctkit rank files/scores.h5 -o files/board.h5
ctkit stattest files/scores.h5 -o files/tests.h5
ctkit project files/images.h5 --geometry breast --shard 2/2 -o files/shard.h5
ctkit export lab/test.h5 --blind -o files/blind.h5
ctkit study job --record-failure files/failure.h5 -- ctkit info missing.h5
ctkit phantom low-contrast --size 64 | ctkit project --geometry parallel |
    ctkit simulate-noise --i0 1e6 --repeats 12 | ctkit reconstruct --solver fbp |
    ctkit quality -o files/quality.h5

# One workspace in mid-search, what it exported, and a copy of it that has met its test data.
cd lab
ctkit lab init open --solver dd-bilateral-sup --train train.h5 --val val.h5 --steps 2 --budget 5m \
    --seeds 1 --threads 1
ctkit lab try open --failure 'noise is left' --hypothesis 'less is left' --set image_window=9
ctkit lab hint open 'Try more filters.'
ctkit lab export open -o tuned
cp -r open sealed
ctkit lab finalize sealed --test test.h5
