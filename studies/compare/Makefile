# Your own solvers against others, on any scans with a truth or with held-out views. Put each in
# solvers/NAME.py, with the modules that it imports beside it.
#
#   make -j DATA=$PWD/scans.h5 SOLVERS='ours tv-iterative fbpconvnet' TUNE=12 FOLDS=5 SEEDS='0 1 2'
#   make -j SCALE=smoke                 without DATA, on torso phantoms
#   make failures, make retry           list the jobs that failed, or repeat them; give the same variables
#
# It ends in out/scores.h5, out/report.html, out/table.tex (the board) and out/paper-table.tex (mean
# and SD, with tests). Run it again to go on after a kill. common.mk has more settings.

SCALE = full
OUT = out
#                  train  solve
settings_smoke  := 2s     10s
settings_small  := 30s    2m
settings_full   := 5m     10m
settings_paper  := 20m    20m
TRAIN = $(word 1,$(settings_$(SCALE)))
SOLVE = $(word 2,$(settings_$(SCALE)))
# Without FOLDS, the patients are divided so. With FOLDS, N_VAL of them validate; by default a tenth.
SPLIT = --train 0.6 --val 0.1 --test 0.3
# The columns of table.tex, from those of 'ctkit rank --format csv'.
TABLE_COLUMNS = rank,solver,$(leading),$(if $(without_truth),held_out_error,ssim$(comma)psnr),params,seconds,tier,failed,status
# The metrics of paper-table.tex.
PAPER_COLUMNS = $(if $(without_truth),hr_held_out$(comma)held_out_error,$(against_truth))
against_truth := hr,rmse_hu,psnr_uncalibrated,ssim_uncalibrated
counts = $(if $(filter invented erased,$(BY_METRIC)),invented$(comma)erased)
leading = $(or $(counts),$(lastword $(BY_METRIC)),$(if $(without_truth),hr_held_out,hr$(comma)hr_sd))

comma := ,
TITLE := Comparison of CT reconstruction methods

include $(firstword $(wildcard common.mk ../common.mk))

all: $(OUT)/report.html $(OUT)/table.tex $(OUT)/paper-table.tex
	@$(CTKIT) rank $(OUT)/scores.h5 $(BY_METRIC)
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html, and the table $(OUT)/table.tex"

ifneq ($(shell [ -f $(call quoted,$(DATA)) ] && echo found),)
scans := $(call quoted,$(DATA))
source := $(call input,data,$(DATA))
facts := $(shell $(CTKIT) info $(scans) --format csv 2>/dev/null | grep -E '^(truth|groups),')
without_truth := $(filter truth$(comma)no,$(facts))
# One or two patients cannot be divided, so untrained solvers are tested on all that there is.
too_few := $(if $(FOLDS),,$(filter groups$(comma)1 groups$(comma)2,$(facts)))
SCANS_LACK := $(if $(without_truth),truth) $(if $(too_few),patients)
else ifeq ($(SCALE)$(DATA),smoke)
NOTES := --note 'Torso phantoms stand in for patients.'
scans := $(OUT)/data/all.h5
source := $(scans)

$(scans): $(call setting,data,torso $(SEED))
	$(CTKIT) phantom torso -n 10 --size 32 --seed $(SEED) | $(CTKIT) project --geometry mayo \
		--oversample 2 | $(CTKIT) degrade --views 36 | $(CTKIT) simulate-noise --i0 1000 -o $@
else
source := no-data
no-data: always
	$(error $(if $(DATA),there is no file $(DATA) in $(CURDIR). Give its whole path,give DATA=FILE of scans with a truth or held-out views))
endif

ifeq ($(too_few),)
$(split_files): $(source) $(call setting,split,$(splitting))
$(split_parts):
	$(FORGET_FOLDS)
	$(RUN) split $(scans) $(splitting) -o $*
else
$(OUT)/data/test.h5: $(source)
	@mkdir -p $(@D) && cp -- $(scans) $@.partial && mv $@.partial $@
endif

# The trainings and the boards. The top of solvers.mk explains these variables.
training.main.train = $(OUT)/data/{fold}/train.h5
training.main.val = $(OUT)/data/{fold}/val.h5
BOARDS := main
board.main.test = $(OUT)/data/{fold}/test.h5

include $(here)solvers.mk $(here)report.mk

$(OUT)/table.tex: $(OUT)/scores.h5 $(call setting,table,$(TABLE_COLUMNS))
	$(CTKIT) rank $< $(BY_METRIC) --format latex --columns $(call quoted,$(TABLE_COLUMNS)) > $@.partial
	@mv $@.partial $@

# It stays empty if failed jobs leave nothing to compare.
$(OUT)/paper-table.tex: $(OUT)/scores.h5 $(call setting,paper-table,$(PAPER_COLUMNS) $(against))
	$(CTKIT) rank $< $(BY_METRIC) --table paper --format latex --columns $(call quoted,$(PAPER_COLUMNS)) \
		$(against) > $@.partial || [ -n "$$($(CTKIT) study failures $(OUT))" ]
	@mv $@.partial $@
