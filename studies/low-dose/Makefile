# Low-dose clinical CT, with the patient as the unit: every solver on noiseless scans, on noisy
# scans, and on noisy scans after retraining.
#
#   make -j SCALE=smoke                 five solvers on torso phantoms, in under two minutes
#   make -j SCALE=small DATA=FOLDER     every solver at 96 x 96, within two hours on two cores
#   make -j SCALE=full DATA=FOLDER      512 x 512, with 5 minutes of one core for each training
#   make -j SCALE=paper DATA=FOLDER     512 x 512, with 20 minutes for each training
#   make failures, make retry           list the jobs that failed, or repeat them; give the same variables
#
# DATA is a folder tree of DICOM CT series; the times hold for 10 patients of 10 slices. It ends in
# SCALE/report.html. Run it again to go on after a kill. common.mk has more settings.

SCALE = small
# On a coarse grid with all views, noise would be less than the blur of the baseline's filter.
#                  size  pixel mm  views  I0      train  solve
settings_smoke  := 32    12.8      36     1000    2s     10s
settings_small  := 96    4.27      108    10000   30s    40s
settings_full   := 512   0.8       2304   25000   5m     10m
settings_paper  := 512   0.8       2304   25000   20m    20m
SIZE = $(word 1,$(settings_$(SCALE)))
PIXEL_MM = $(word 2,$(settings_$(SCALE)))
VIEWS = $(word 3,$(settings_$(SCALE)))
I0 = $(word 4,$(settings_$(SCALE)))
TRAIN = $(word 5,$(settings_$(SCALE)))
SOLVE = $(word 6,$(settings_$(SCALE)))
# The shares of the published study: 4, 1 and 5 of 10 patients.
SPLIT = --train 0.4 --val 0.1 --test 0.5

TITLE := Low-dose clinical CT

include $(firstword $(wildcard common.mk ../common.mk))

ifdef DATA
NOTES := --note 'The scans are simulated from scanner images, on a grid twice as fine.'

$(OUT)/data/slices.h5: $(call input,data,$(DATA),$(SIZE) $(PIXEL_MM))
	$(RUN) import $(call quoted,$(DATA)) --size $(SIZE) --pixel-mm $(PIXEL_MM) -o $@
else ifeq ($(SCALE),smoke)
NOTES := --note 'Torso phantoms stand in for patients.'

$(OUT)/data/slices.h5: $(call setting,data,torso $(SIZE) $(SEED))
	$(RUN) phantom torso -n 20 --size $(SIZE) --seed $(SEED) -o $@
else
$(OUT)/data/slices.h5: always
	$(error give DATA=FOLDER, a folder tree of DICOM CT series)
endif

$(OUT)/data/dense.h5: $(OUT)/data/slices.h5
	$(PROJECT) $< --geometry mayo --oversample 2 -o $@

$(OUT)/data/all.h5: $(OUT)/data/dense.h5 $(call setting,views,$(VIEWS))
	$(RUN) degrade $< --views $(VIEWS) -o $@

include $(here)boards.mk
