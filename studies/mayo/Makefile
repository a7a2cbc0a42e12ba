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

# The split of Maier et al. 2026.
TRAIN_PATIENTS ?= L145 L186 L209 L219
VAL_PATIENTS ?= L277
TEST_PATIENTS ?= L014 L056 L058 L075 L123
# Flags of 'ctkit rebin' for all patients, such as --extrapolate; REBIN_L014 is for one. With
# --strict, the study stops at a scan that does not match its truth.
REBIN ?= --strict --no-photons

SCALE ?= small
# The first three are for simulated patients. I0 is the full dose.
#                  coarse  length mm  I0      size  train  solve
settings_smoke  := 8       8          2000    64    2s     10s
settings_small  := 4       29         8000    128   30s    30s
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

$(TRAINED:%=$(OUT)/models/%.h5): $(OUT)/models/%.h5: \
		$(call scans,$(TRAIN_PATIENTS) $(VAL_PATIENTS)) $$(call how_trained,$$*) \
		$(call setting,split,$(TRAIN_PATIENTS) / $(VAL_PATIENTS))
	$(FORGET_STALE)
	$(TRY) train $(call scans,$(TRAIN_PATIENTS)) $(addprefix --val ,$(call scans,$(VAL_PATIENTS))) \
		$(call training,$*) -o $@

# One file has one geometry, so each solver makes a file for each patient: recon/SOLVER/PATIENT.h5.
entries := $(foreach solver,$(ENTRIES),$(TEST_PATIENTS:%=$(OUT)/recon/$(solver)/%.h5))
model = $(if $(filter $1,$(TRAINED)),$(OUT)/models/$1.h5)

$(entries): $(OUT)/recon/%.h5: \
		$$(call scans,$$(*F)) $$(call model,$$(*D)) $$(call how_solved,$$(*D))
	$(TRY) reconstruct $< $(addprefix --model ,$(call model,$(*D))) $(call solving,$(*D)) -o $@

tested := $(addprefix --scans ,$(call scans,$(TEST_PATIENTS)))

$(OUT)/scores.h5: $(entries) $(call setting,entries,$(entries))
	$(RUN) score $(tested) $(entries) -o $@

$(OUT)/boards.txt: $(OUT)/scores.h5
	@{ $(CTKIT) rank $< && $(if $(word 2,$(ENTRIES)),echo && $(CTKIT) stattest $<,true); } \
		> $@.partial && mv $@.partial $@

NOTES += --note 'Each solver had $(TRAIN) to train and $(SOLVE) to reconstruct each patient, on \
	$(THREADS) core(s).'

$(OUT)/report.html: $(OUT)/scores.h5 $(call setting,notes,$(TITLE) $(NOTES))
	$(RUN) report $< $(tested) $(addprefix --recon ,$(entries)) --title '$(TITLE)' $(NOTES) \
		--figures $(OUT)/figures -o $@
