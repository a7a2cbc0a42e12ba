# Sparse-view breast CT, after the DL-Sparse-View challenge: every solver on noiseless scans, on
# noisy scans, and on noisy scans after retraining.
#
#   make -j SCALE=smoke                 five solvers, in under two minutes
#   make -j SCALE=small                 every solver at 96 x 96, within two hours on two cores
#   make -j SCALE=full                  512 x 512, with 5 minutes of one core for each training
#   make -j SCALE=paper                 512 x 512, with 20 minutes for each training
#   make -j SCALE=paper DATA=FOLDER     from the challenge's files (doi:10.5281/zenodo.14173522)
#   make failures, make retry           list the jobs that failed, or repeat them; give the same variables
#
# It ends in SCALE/report.html. Run it again to go on after a kill. common.mk has more settings.

SCALE = small
# Each I0 makes noise outweigh streaks in the FBP as 100,000 photons do at full size.
#                  size  train  val  test  I0      train  solve
settings_smoke  := 32    16     4    8     160     2s     10s
settings_small  := 96    400    8    16    2000    30s    30s
settings_full   := 512   400    8    24    100000  5m     10m
settings_paper  := 512   3600   200  200   100000  20m    20m
SIZE = $(word 1,$(settings_$(SCALE)))
N_TRAIN = $(word 2,$(settings_$(SCALE)))
N_VAL = $(word 3,$(settings_$(SCALE)))
N_TEST = $(word 4,$(settings_$(SCALE)))
I0 = $(if $(DATA),100000,$(word 5,$(settings_$(SCALE))))
TRAIN = $(word 6,$(settings_$(SCALE)))
SOLVE = $(word 7,$(settings_$(SCALE)))

TITLE := Sparse-view breast CT
# These run TV or its kin to convergence, which on its own matrix recovers the phantoms almost exactly.
SET_APART := tv-iterative tv-smoothed manhart-pwls-tv tgv pwls-qggmrf robust-compact

include $(firstword $(wildcard common.mk ../common.mk))

ifdef DATA
NOTES := --note 'The scans are those of the DL-Sparse-View challenge.'

$(OUT)/data/all.h5: $(call input,data,$(DATA))
	$(RUN) import $(call quoted,$(DATA)) -o $@
else
NOTES := --note 'As in the challenge, the scans were made by the matrix that the solvers use. \
	This flatters solvers that fit the data exactly, TV most of all.'

$(OUT)/data/phantoms.h5: $(call setting,phantoms,$(SIZE) $(N_TRAIN) $(N_VAL) $(N_TEST) $(SEED))
	$(RUN) phantom breast -n $$(($(N_TRAIN) + $(N_VAL) + $(N_TEST))) --size $(SIZE) \
		--seed $(SEED) -o $@

$(OUT)/data/all.h5: $(OUT)/data/phantoms.h5 $(call setting,data,phantoms)
	$(PROJECT) $< --geometry breast --oversample 1 -o $@
endif

SPLIT := --train $(N_TRAIN) --val $(N_VAL) --test $(N_TEST)

include $(here)boards.mk
