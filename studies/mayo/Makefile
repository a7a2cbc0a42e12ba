# Mayo low-dose CT, from helical projections to a board. The solvers get the low-dose scans, and the
# truth is the scanner's full-dose images, each patient on their own pixel size.
#
#   make -j SCALE=smoke                 three solvers on simulated patients, in under two minutes
#   make -j SCALE=small                 every solver on simulated patients, at 128 x 128
#   make -j SCALE=paper DATA=FOLDER     512 x 512, with 20 minutes for each training
#   make failures, make retry           list the jobs that failed, or run them again
#
# DATA is TCIA's LDCT-and-Projection-data (doi:10.7937/9npb-2637), downloaded with descriptive
# folder names, so that L014/.../...Low dose projections... and ...Full dose images... lie below it.
# It ends in SCALE/report.html. Run it again to go on after a kill. common.mk has more settings.

# The split of Maier et al. 2026. With FOLDS, all of these patients take turns instead.
TRAIN_PATIENTS ?= L145 L186 L209 L219
VAL_PATIENTS ?= L277
TEST_PATIENTS ?= L014 L056 L058 L075 L123
# Flags of 'ctkit rebin' for all patients, such as --extrapolate; REBIN_L014 is for one.
REBIN ?= --no-photons

SCALE ?= small
# The first three are for simulated patients. I0 is the full dose.
#                  coarse  length mm  I0      size  train  solve
settings_smoke  := 8       8          2000    64    2s     10s
settings_small  := 4       29         8000    128   30s    30s
settings_full   := 1       29         100000  512   5m     10m
settings_paper  := 1       29         100000  512   20m    20m
COARSE ?= $(word 1,$(settings_$(SCALE)))
LENGTH_MM ?= $(word 2,$(settings_$(SCALE)))
I0 ?= $(word 3,$(settings_$(SCALE)))
SIZE ?= $(word 4,$(settings_$(SCALE)))
TRAIN ?= $(word 5,$(settings_$(SCALE)))
SOLVE ?= $(word 6,$(settings_$(SCALE)))
ifeq ($(SCALE),smoke)
SOLVERS ?= fbp tv-iterative dd-supervised
endif

TITLE := Mayo low-dose CT

include $(firstword $(wildcard common.mk ../common.mk))

PATIENTS := $(TRAIN_PATIENTS) $(VAL_PATIENTS) $(TEST_PATIENTS)
ifneq ($(words $(PATIENTS)),$(words $(sort $(PATIENTS))))
$(error a patient stands twice in TRAIN_PATIENTS, VAL_PATIENTS and TEST_PATIENTS)
endif
scans = $(patsubst %,$(OUT)/data/%.h5,$1)

all: $(OUT)/report.html $(OUT)/boards.txt
	@cat $(OUT)/boards.txt
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"

ifdef DATA
NOTES := --note 'The scans are the low-dose projections of the Mayo Clinic, rebinned to fan beams.'
download := $(DATA)
else
NOTES := --note 'Simulated ellipsoids stand in for the patients, whose names they only borrow.'
download := $(OUT)/simulated
simulated = $(download)/$1.done

# The real patients' fields of view.
fields := L075=340 L123=340 L219=340 L014=360 L056=360 L058=380 L209=380 L277=380
field = $(or $(patsubst $1=%,%,$(filter $1=%,$(fields))),400)
simulating := --coarse $(COARSE) --length-mm $(LENGTH_MM) --i0 $(I0) --low-dose 0.25 --seed $(SEED)

$(PATIENTS:%=$(download)/%.done): $(download)/%.done: $(call setting,simulate,$(simulating))
	rm -rf $(download)/$*
	$(RUN) simulate-helical $(simulating) --patient $* --field-mm $(call field,$*) -o $(download)/$*
	@touch $@
endif

# $(call series,VARIABLE,NAME) sets a shell variable to the patient's one folder with that name.
series = $1=$$(find -L $(call quoted,$(download)) -type d \( -iname '*dose?projections*' -o \
	-iname '*dose?images*' \) -prune -path '*/$*/*' -iname '*$(subst -,?,$2)*'); [ -d "$$$1" ] || \
	{ echo $(call quoted,$(download))" must hold one folder '$(subst -, ,$2)' under $*." >&2; exit 1; }
rebinning = --patient $1 --size $(SIZE) $(REBIN) $(REBIN_$1)

$(call scans,$(PATIENTS)): $(OUT)/data/%.h5: $$(call simulated,$$*) \
		$$(call setting,rebin-$$*,$$(download) $$(call rebinning,$$*))
	@echo 'rebin $(call rebinning,$*) -o $@'
	@$(call series,views,low-dose-projections); $(call series,images,full-dose-images); \
	$(RUN) rebin "$$views" --truth "$$images" $(call rebinning,$*) -o $@

.PHONY: scans
scans: $(call scans,$(PATIENTS))

# In the fold that the variable `fold` names, every FOLDS-th patient is tested, and the next one in
# the list validates.
turn = $(shell printf '%s\n' $1 | awk '(NR - 1) % $(FOLDS) + 1 == $(fold)')
in_test = $(if $(FOLDS),$(call turn,$(PATIENTS)),$(TEST_PATIENTS))
following = $(wordlist 2,$(words $(PATIENTS)),$(PATIENTS)) $(firstword $(PATIENTS))
in_val = $(if $(FOLDS),$(firstword $(call turn,$(following))),$(VAL_PATIENTS))
in_train = $(if $(FOLDS),$(filter-out $(in_test) $(in_val),$(PATIENTS)),$(TRAIN_PATIENTS))
ifneq ($(and $(FOLDS),$(strip $(foreach fold,$(folds),$(if $(and $(in_test),$(in_train)),,short)))),)
$(error FOLDS is $(FOLDS), which leaves a fold of $(words $(PATIENTS)) patients none to test or train on)
endif
of_the_split := $(call setting,split,$(TRAIN_PATIENTS) / $(VAL_PATIENTS) $(if $(FOLDS),/ $(TEST_PATIENTS) $(FOLDS)))

# For SOLVER, TUNING, SEED and the run's name. One file has one geometry, so each run makes a file
# for each patient: recon/RUN/PATIENT.h5.
model = $(OUT)/models/$(call in_fold,$(fold))$4.h5
run = $(if $(filter $1,$(TRAINED)), \
		$(call train,$(model),$1,$2,$3,$(call scans,$(in_train)),$(call scans,$(in_val)))) \
	$(foreach patient,$(in_test), \
		$(call solve,$(OUT)/recon/$4/$(patient).h5,$1,$2,$3,$(call scans,$(patient)),$(model)))

tuning_of = $(call tuning,$1,,$(fold),$(call scans,$(in_train)),$(call scans,$(in_val)))
model_of = $(call model,,,,$2)

$(foreach fold,$(folds),$(foreach solver,$(ENTRIES), \
	$(call for_each_run,run,$(solver),$(call tuning_of,$(solver)))))
$(foreach fold,$(firstword $(folds)),$(call measure_quality,$(call scans,$(firstword $(in_test))),model_of))

all_tested := $(foreach fold,$(folds),$(in_test))
entries := $(foreach run,$(call run_names,$(ENTRIES)),$(all_tested:%=$(OUT)/recon/$(run)/%.h5))
tested := $(addprefix --scans ,$(call scans,$(all_tested)))

$(OUT)/scores.h5: $(entries) $(call setting,entries,$(entries))
	$(RUN) score $(tested) $(entries) -o $@

$(OUT)/boards.txt: $(OUT)/scores.h5
	@{ $(CTKIT) rank $< && { $(if $(word 2,$(ENTRIES)),echo; $(CTKIT) stattest $<;) true; }; } \
		> $@.partial && mv $@.partial $@

SOLVED_AT_ONCE := each patient

$(OUT)/report.html: $(OUT)/scores.h5 $(quality_file) $(call setting,notes,$(REPORTING) $(quality_file))
	$(RUN) report $< $(quality_file) $(tested) $(addprefix --recon ,$(entries)) $(REPORTING) -o $@
