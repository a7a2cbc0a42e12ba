# Makes the results in this folder, with the studies that any user has. Only what is missing is made.
# To check a result, remove all of its solver's files in that study, or all of factors/. The studies
# work in ../out/results, and go on after a kill; what is finished there is copied, not run again.
#
#   make -j tuning                      search each solver's settings on small breast phantoms
#   make -j breast                      train and test with those settings at 512 x 512
#   make -j low-dose PATIENTS=FOLDER    tune, train and test on clinical slices at 256 x 256
#   make -j factors                     test under many doses and faults at 96 x 96
#   make -j measured DATA...            test on measured scans, by the views that were held out
#   make -j generalist-test DATA...     test the weights that generalist ships with
#   make -j generalist-rivals DATA...   run the defaults of the classical solvers on the same scans
#   make -j hallucinations              count invented and erased structures, and perturb the scans
#   make -j hallucinations-generalist   the same for generalist
#   make helsinki-validation DATA...    the Helsinki challenge's simulated and teaching discs
#   make helsinki DATA...               and its test, for which HELSINKI must be the whole download
#   make keep                           copy the results that are ready, also while others still run
#
# SOLVERS='NAME...' limits the first three and measured to these solvers. DATA... is
# PATIENTS=FOLDER, HELSINKI=FOLDER with the teaching scans, WALNUT=FullSizeSinograms.mat and
# TOOTH=tooth.h5.

CTKIT ?= ctkit
WORK ?= ../out/results
.PHONY: tuning breast low-dose factors keep
.DELETE_ON_ERROR:

# $(call missing,PATTERN,NAMES) gives the names for which there is no such file.
missing = $(strip $(foreach name,$2,$(if $(wildcard $(subst %,$(name),$1)),,$(name))))
# $(call stems,PATTERN,FILES) gives what % stands for in those that match.
stems = $(patsubst $1,%,$(filter $1,$2))
# The studies' plans say which runs there are: $(shell $(ASK) -C STUDY SETTINGS print-VARIABLE).
ASK = MAKEFLAGS= $(MAKE) --no-print-directory CTKIT='$(CTKIT)'
given = $(or $($1),$(error give $1=PATH of the data that ../docs/results.md names))
ON_ONE_CORE := --device cpu --threads 1 --clock cpu
KEEP = $(MAKE) --no-print-directory --keep-going keep

# A run that failed or did not finish is no result.
COLUMNS_KEPT := solver,case,group,hr,hr_raw,rmse,rmse_fbp,ssim,rmse_hu,bias_hu,lesion_contrast,status,finished,verified,seen,params,seconds,train_seed
SCORE = $(CTKIT) score --require 'hr>=0' --strict --no-residual --threads 1 --columns $(COLUMNS_KEPT) --format csv
# $(call keep_scores,COMMAND,IMAGES) writes the target whole or not at all. Equal time is equal work
# only on one kind of processor, so each row names its own.
keep_scores = mkdir -p $(@D) && rows=$$($1 $2) && \
	on=$$($(CTKIT) info $(firstword $2) --format csv | sed -n 's/^processors,//p') && \
	printf '%s\n' "$$rows" | sed "1s/$$/,processor/; 2,\$$s/$$/,$$on/" > $@
# Nor is a solver whose search failed, as it ran untuned. This takes the folders of the searches.
refuse_failed = ! grep -H '"failure": "[^"]' $(addsuffix /search.json,$1) || \
	{ echo '$* is not kept, because a search failed. It may need a longer TUNE_BUDGET.' >&2; exit 1; }

include breast.mk low-dose.mk factors.mk generalist/test.mk measured.mk hallucinations.mk helsinki.mk
