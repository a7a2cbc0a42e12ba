# What all studies share. Set any of these on make's command line. Only those that begin with CTKIT
# are also taken from the environment.
#   SCALE        smoke, small, full or paper
#   SOLVERS      names; "all" is every solver, and each solvers/NAME.py beside the Makefile
#   SET_NAME     flags for one solver, such as SET_itnet='--set learning_rate=3e-4'
#   FROM_NAME    a model from which that solver's training starts, or a solver that ships with weights
#   TRAIN        each solver's time to train
#   SOLVE        each solver's time to reconstruct one file
#   THREADS      the cores of each job
#   CLOCK        cpu (the default), own or wall: what these times count. On a GPU it is always wall.
#   METRIC       what checkpoints, searches and the report go by: a metric's name, or FILE.py:NAME
#   TUNE         the iterations of each solver's search; 0 (the default) runs it as it is
#   TUNE_BUDGET  the time of one iteration; by default TRAIN
#   PROPOSER     flags of 'ctkit lab run', such as --agent '...'; empty for the built-in tuner
#   TUNED        in place of TUNE, the folder OUT/tuned of another run, such as a smaller one
#   FOLDS        the number of folds of a cross-validation
#   SEEDS        the seeds of training, such as '0 1 2'; by default SEED
#   QUALITY      the repeats of a phantom, such as 100, to measure noise and detectability
#   QUALITY_I0   the dose of that phantom's scans; by default the median of the test scans
#   SEED         the seed of the data and of each job
#   DEVICE       that of each job
#   TITLE        that of the report
#   AGAINST      the solver that the report compares the others with; by default the leader
#   OUT          the output folder, without spaces; by default the scale's name
#   SLURM        yes, or options for srun, such as SLURM='--partition=gpu --gpus=1'
#   CTKIT_ACCEPT        checks whose refusals every job goes past, as with --accept
#   CTKIT_ALLOW_PATHS   more files and folders that solvers may reach
#   CTKIT_ALLOW_ENV     more environment variables that solvers get
# A study sets its own defaults, and then includes this file.

here := $(dir $(lastword $(MAKEFILE_LIST)))
define newline


endef
# $(call quoted,TEXT) is one word for the shell.
quoted = '$(subst $(newline), ,$(subst ','\'',$1))'
# $(call typed,NAME) is a variable's value, in which a $ from the command line stays a $.
typed = $(if $(filter file,$(origin $1)),$($1),$(value $1))
# $(call default,NAME,VALUE) is NAME ?= VALUE, but for a variable of the environment, which may be
# any program's DATA or SEED.
default = $(if $(filter undefined environment,$(origin $1)),$(eval $1 = $2))
$(foreach name,DATA PROPOSER TUNED FOLDS N_VAL METRIC QUALITY QUALITY_I0 QUALITY_BOARD TITLE AGAINST \
	SLURM RETUNE NOTES WITH_MODEL SCANS_LACK TRAIN_PATIENTS VAL_PATIENTS TEST_PATIENTS \
	$(filter SET_% FROM_%,$(.VARIABLES)),$(call default,$(name),))
override DATA := $(if $(shell [ -e $(call quoted,$(value DATA)) ] && echo it),$(value DATA),$(DATA))
unexport TITLE PROPOSER DATA

$(call default,SCALE,small)
$(call default,OUT,$$(SCALE))
$(call default,SEED,0)
$(call default,SEEDS,$$(SEED))
$(call default,TUNE,0)
$(call default,TUNE_BUDGET,$$(TRAIN))
$(call default,CLOCK,cpu)
$(call default,DEVICE,auto)
CTKIT ?= ctkit
$(call default,THREADS,$$(if $$(filter paper,$$(SCALE)),4,1))
$(call default,SOLVERS,$$(if $$(filter smoke,$$(SCALE)),fbp sirt cgls tv-iterative dd-supervised,all))
override FOLDS := $(filter-out 0 1,$(FOLDS))

# 'ctkit study plan' checks the other settings, but these two are needed before it runs.
ifeq ($(filter /smoke/ /small/ /full/ /paper/,/$(SCALE)/),)
$(error SCALE is '$(SCALE)'. Choose smoke, small, full or paper)
endif
ifneq ($(words $(OUT)x)$(strip $(foreach mark,: ; % = | $$,$(findstring $(mark),$(OUT)))),1)
$(error OUT is '$(OUT)'. Make needs a path without spaces, quotes and such marks)
endif

override CTKIT_CLOSE_PATHS := $(OUT):$(DATA):$(CTKIT_CLOSE_PATHS)
export CTKIT_ACCEPT CTKIT_ALLOW_PATHS CTKIT_ALLOW_ENV CTKIT_CLOSE_PATHS
export CTKIT_STUDY_OUT := $(abspath $(OUT))
export CTKIT_CACHE ?= $(abspath $(OUT))/.cache

MAKEFLAGS += --no-builtin-rules
.SECONDEXPANSION:
.DEFAULT_GOAL := all
.PHONY: all always failures reconstructions retry

# With -n or -q, and for goals that only print, nothing is written to OUT, and another make may run.
letters := $(firstword $(filter-out --% -I% -O%,$(MFLAGS)))
working := $(filter-out failures print-%,$(or $(MAKECMDGOALS),all))
goals := $(if $(working),$(or $(filter-out retry,$(working)),all))
dry_run := $(if $(findstring n,$(letters))$(findstring q,$(letters))$(if $(working),,yes),--dry-run)

# Every job waits for cores of its own, and a GPU if it uses one, so any -j is fair to the budgets.
srun = srun --ntasks=1 --cpus-per-task=$(THREADS) --job-name=$(@F) $(filter-out yes,$(SLURM))
job = $(if $(filter-out no,$(SLURM)),$(srun) )$(CTKIT) study job --threads $(THREADS)
RUN = $(job) -- $(CTKIT)
RUN_ON_DEVICE = $(job) --device $(DEVICE) -- $(CTKIT)
PROJECT = $(RUN_ON_DEVICE) project --device $(DEVICE)
# A solver's failure is written to the target, and is listed on the board.
TRY = $(job) --device $(DEVICE) --record-failure $@ -- $(CTKIT)
# Make takes any folder for finished, so a recipe fills $@.partial between these two lines.
NEW_FOLDER = @rm -rf $@ $@.partial && mkdir -p $@.partial
WHOLE_FOLDER = @mv $@.partial $@
TRY_IN_FOLDER = $(job) --device $(DEVICE) --record-failure $@.partial/failure.h5 -- $(CTKIT)
# A checkpoint that is older than the inputs is not of this run.
FORGET_STALE = @for input in $^; do [ ! $$input -nt $@.checkpoint ] || rm -f $@.checkpoint; done

# As a prerequisite, $(call setting,NAME,TEXT) remakes a target when TEXT changes, and
# $(call input,NAME,PATH,TEXT) also when what the file or folder PATH holds changes.
setting = $(OUT)/.settings/$1@$(firstword $(shell printf %s $(call quoted,$2) | cksum))
input = $(or $(shell $(CTKIT) study stamp $(dry_run) --text=$(call quoted,$3) $4 -- \
	$(call quoted,$(OUT)) $1 $(call quoted,$2)),always)
.PRECIOUS: $(OUT)/.settings/%
$(OUT)/.settings/%:
	@mkdir -p $(@D) && rm -f $(@D)/$(firstword $(subst @, ,$(@F)))@* && touch $@

# $(call in_folds,PATH) repeats PATH for each fold, with 1/, 2/ or, without FOLDS, nothing for {fold}/.
folds := $(if $(FOLDS),$(shell seq $(call quoted,$(FOLDS)) 2>/dev/null),.)
in_folds = $(foreach fold,$(folds),$(subst {fold}/,$(filter-out ./,$(fold)/),$1))
# The targets of a pattern rule for 'split', as only those make several files in every make.
split_parts := $(call in_folds,%/{fold}/train.h5 %/{fold}/val.h5 %/{fold}/test.h5)
# Make overlooks a missing setting that only a pattern rule names, so settings are given to these.
split_files := $(subst %,$(OUT)/data,$(split_parts))
splitting = $(if $(FOLDS),--folds $(FOLDS) $(addprefix --val ,$(N_VAL)),$(SPLIT)) --seed $(SEED)
FORGET_FOLDS = @rm -rf $*/[0-9] $*/[0-9][0-9]*

failures:
	@failed=$$($(CTKIT) study failures $(OUT)) && \
		if [ -n "$$failed" ]; then printf '%s\n' "$$failed"; else echo 'No job has failed.' >&2; fi

# solvers.mk removes the failures before make looks at any target.
retry: $(goals)
	@:

print-%:
	@echo $(call quoted,$($*))
