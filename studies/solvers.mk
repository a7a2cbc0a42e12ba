# Includes OUT/plan.mk, which has a rule for each search, model, reconstruction and board. A study
# includes this file once it has said which trainings and boards it has:
#   training.NAME.train     the scans to train on
#   training.NAME.val       the scans to validate on
#   training.NAME.tuning    the training on whose scans settings are searched; by default its own
#   training.NAME.solvers   the solvers that it is for; by default all
#   BOARDS                  the names of the boards; by default main
#   board.NAME.test         the scans to test on: a file, or a folder with a / at its end
#   board.NAME.truth        true images to score against, in place of the scans' own
#   board.NAME.trainings    each solver takes the first of these that is for it; by default main
#   board.NAME.solvers      its solvers, in order, where "all" is the rest; by default all
#   board.KEY               stands for board.NAME.KEY on all boards, with {board} for NAME
#   SCANS_LACK              truth or patients; solvers that need those to train are left out
# In a path, {fold}/ is the fold's folder, and {patient} each of its patients.

$(call default,BOARDS,main)
for_the_plan := OUT SOLVERS TRAIN SOLVE THREADS CLOCK DEVICE TUNE TUNE_BUDGET TUNED FOLDS SEED SEEDS \
	QUALITY QUALITY_I0 QUALITY_BOARD BOARDS WITH_MODEL TRAIN_PATIENTS VAL_PATIENTS TEST_PATIENTS \
	METRIC SCANS_LACK \
	$(filter SET_% FROM_% training.% board.%,$(.VARIABLES))
# The plan loads the user's solvers, confined. Make before 4.4 exports nothing to $(shell).
confining := $(foreach name,ALLOW_PATHS ALLOW_ENV CLOSE_PATHS,CTKIT_$(name)=$(call quoted,$(CTKIT_$(name))))
plan := $(shell $(confining) $(CTKIT) study plan $(dry_run) --make $$PPID \
	$(foreach name,$(for_the_plan),$(call quoted,$(name)=$($(name)))) $(call quoted,PROPOSER=$(call typed,PROPOSER)))
ifeq ($(plan),)
$(error no plan$(if $(shell command -v $(firstword $(CTKIT)) || true),,. Activate ctkit's environment or set CTKIT))
endif
include $(plan)
$(plan): ;
$(if $(dry_run),$(shell rm $(plan)))
$(if $(dry_run),,$(if $(filter retry,$(MAKECMDGOALS)),$(shell $(CTKIT) study failures $(OUT) --remove >&2)))

reconstructions: $(IMAGES)

DESCRIBING = --title $(call quoted,$(call typed,TITLE)) $(NOTES) --note '$(BUDGET_NOTE)' \
	$(addprefix --tuned ,$(SEARCHES))
against = $(if $(AGAINST),--against $(call quoted,$(AGAINST)))
REPORTING = $(DESCRIBING) --figures $(OUT)/figures $(against)$(if $(BY_METRIC), $(BY_METRIC))
