# What all studies share. Set any of these on make's command line.
#   SCALE        smoke, small, full or paper
#   SOLVERS      names; "all" is every solver, and each solvers/NAME.py beside the Makefile
#   SET_NAME     flags for one solver, such as SET_itnet='--set learning_rate=3e-4'
#   TRAIN        each solver's time to train
#   SOLVE        each solver's time to reconstruct one file
#   THREADS      the cores of each job
#   CLOCK        cpu (the default), own or wall: what these times count. On a GPU it is always wall.
#   TUNE         the iterations of each solver's search; 0 (the default) runs it as it is
#   TUNE_BUDGET  the time of one iteration; by default TRAIN
#   PROPOSER     flags of 'ctkit lab run', such as --agent '...'; empty for the built-in tuner
#   TUNED        in place of TUNE, the folder OUT/tuned of another run, such as a smaller one
#   FOLDS        the number of folds of a cross-validation
#   SEEDS        the seeds of training, such as '0 1 2'; by default SEED
#   QUALITY      the repeats of a phantom, such as 100, to measure detectability; see quality.mk
#   SEED         the seed of the data and of each job
#   DEVICE       that of each job
#   TITLE        that of the report
#   AGAINST      the solver that the report compares the others with; by default the leader
#   OUT          the output folder, without spaces; by default the scale's name
#   CTKIT_ACCEPT checks whose refusals every job goes past, as with --accept
#   SLURM        yes, or options for srun, such as SLURM='--partition=gpu --gpus=1'
# A study sets its own defaults, and then includes this file.

here := $(dir $(lastword $(MAKEFILE_LIST)))
comma := ,
define newline


endef
quoted = '$(subst $(newline), ,$(subst ','\'',$1))'

# Make would expand a $ in what is typed for these.
$(foreach name,TITLE PROPOSER,$(if $(filter-out file,$(origin $(name))), \
	$(eval override $(name) := $$(value $(name)))))
override DATA := $(if $(shell [ -e $(call quoted,$(value DATA)) ] && echo it),$(value DATA),$(DATA))
unexport TITLE PROPOSER DATA

# $(call require,NAME,PATTERN,WAY OUT) stops make unless the variable's value matches.
require = $(if $(shell printf '%s\n' $(call quoted,$($1)) | grep -Ex -e '$2' >/dev/null && echo it),, \
	$(error $1 is '$($1)'. $3))

SCALE ?= small
OUT ?= $(SCALE)
SEED ?= 0
SEEDS ?= $(SEED)
TUNE ?= 0
TUNE_BUDGET ?= $(TRAIN)
CLOCK ?= cpu
DEVICE ?= auto
CTKIT ?= ctkit
THREADS ?= $(if $(filter paper,$(SCALE)),4,1)
SOLVERS ?= $(if $(filter smoke,$(SCALE)),fbp sirt cgls tv-iterative dd-supervised,all)

plain_path := [^][ "'\''$$&|;:<>()*?%\#`\\=]
$(call require,SCALE,smoke|small|full|paper,Choose smoke$(comma) small$(comma) full or paper)
$(call require,OUT,$(plain_path)+,Make needs a path without spaces$(comma) quotes and such marks)
$(call require,TUNED,$(plain_path)*,Make needs a path without spaces$(comma) quotes and such marks)
$(call require,CLOCK,cpu|own|wall,Choose cpu$(comma) own or wall)
$(call require,TUNE, *[0-9]* *,Give the number of iterations$(comma) or 0)
$(call require,FOLDS, *[0-9]* *,Give the number of folds)
$(call require,SEEDS, *([0-9]+ *)+,Give whole numbers with spaces between them)
override TUNE := $(filter-out 0,$(TUNE))
override FOLDS := $(filter-out 0 1,$(FOLDS))
ifneq ($(and $(TUNE),$(TUNED)),)
$(error give TUNE to search, or TUNED to use an earlier search, and not both)
endif

export CTKIT_ACCEPT
export CTKIT_CACHE ?= $(abspath $(OUT))/.cache

MAKEFLAGS += --no-builtin-rules
.SECONDEXPANSION:
.DEFAULT_GOAL := all
.PHONY: all failures retry

# Every job waits for cores of its own, and a GPU if it uses one, so any -j is fair to the budgets.
srun = srun --ntasks=1 --cpus-per-task=$(THREADS) --job-name=$(@F) $(filter-out yes,$(SLURM))
job = $(if $(filter-out no,$(SLURM)),$(srun) )$(CTKIT) study job --threads $(THREADS)
RUN = $(job) -- $(CTKIT)
RUN_ON_DEVICE = $(job) --device $(DEVICE) -- $(CTKIT)
PROJECT = $(RUN_ON_DEVICE) project --device $(DEVICE)
# A solver's failure is written to the target, and is listed on the board.
TRY = $(job) --device $(DEVICE) --record-failure $@ -- $(CTKIT)

# $(call setting,NAME,TEXT), as a prerequisite, remakes a target when TEXT changes.
setting = $(OUT)/.settings/$1@$(firstword $(shell printf %s $(call quoted,$2) | cksum))
.PRECIOUS: $(OUT)/.settings/%
$(OUT)/.settings/%:
	@mkdir -p $(@D) && rm -f $(firstword $(subst @, ,$@))@* && touch $@

# $(call contents,FOLDER) changes when a file in FOLDER comes, goes or changes its size.
contents = $(shell find -L $(call quoted,$1) -type f -exec wc -c {} + | LC_ALL=C sort | cksum)

# The folds are 1, 2 and so on. Without FOLDS there is one, ".", whose files lie in no subfolder.
folds := $(if $(FOLDS),$(shell seq $(FOLDS)),.)
in_fold = $(filter-out ./,$1/)
# The targets of a pattern rule for 'split', as only those make several files in every make.
split_parts := $(foreach fold,$(folds),$(addprefix %/$(call in_fold,$(fold)),train.h5 val.h5 test.h5))
# Make overlooks a missing setting that only a pattern rule names, so settings are given to these.
split_files := $(subst %,$(OUT)/data,$(split_parts))
splitting = $(if $(FOLDS),--folds $(FOLDS) $(addprefix --val ,$(N_VAL)),$(SPLIT)) --seed $(SEED)
FORGET_FOLDS = @rm -rf $*/[0-9] $*/[0-9][0-9]*

include $(here)solvers.mk
include $(here)quality.mk

DESCRIBING = --title $(call quoted,$(TITLE)) $(NOTES) $(solver_notes) \
	$(addprefix --tuned ,$(tuned_folders))
against = $(if $(AGAINST),--against $(call quoted,$(AGAINST)))
REPORTING = $(DESCRIBING) --figures $(OUT)/figures $(against)

failures:
	@$(CTKIT) study failures $(OUT)

retry:
	@$(CTKIT) study failures $(OUT) --remove
	@$(MAKE) --no-print-directory
