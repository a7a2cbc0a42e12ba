# Mayo low-dose CT, from helical projections to a board. The solvers get the low-dose scans, and the
# truth is the scanner's full-dose images, each patient on their own pixel size.
#
#   make -j SCALE=smoke                 three solvers on simulated patients, in under two minutes
#   make -j SCALE=small                 every solver on simulated patients, at 128 x 128
#   make -j SCALE=paper DATA=FOLDER     512 x 512, with 20 minutes for each training
#   make failures, make retry           list the jobs that failed, or repeat them; give the same variables
#
# DATA is TCIA's LDCT-and-Projection-data (doi:10.7937/9npb-2637), downloaded with descriptive
# folder names, so that L014/.../...Low dose projections... and ...Full dose images... lie below it.
# It ends in SCALE/report.html. Run it again to go on after a kill. common.mk has more settings.

# The split of Maier et al. 2026. With FOLDS, all of these patients take turns instead.
TRAIN_PATIENTS = L145 L186 L209 L219
VAL_PATIENTS = L277
TEST_PATIENTS = L014 L056 L058 L075 L123
# Flags of 'ctkit rebin' for all patients, such as --extrapolate; REBIN_L014 is for one.
REBIN = --no-photons

SCALE = small
# The first three are for simulated patients. I0 is the full dose.
#                  coarse  length mm  I0      size  train  solve
settings_smoke  := 8       8          2000    64    2s     10s
settings_small  := 4       29         8000    128   30s    30s
settings_full   := 1       29         100000  512   5m     10m
settings_paper  := 1       29         100000  512   20m    20m
COARSE = $(word 1,$(settings_$(SCALE)))
LENGTH_MM = $(word 2,$(settings_$(SCALE)))
I0 = $(word 3,$(settings_$(SCALE)))
SIZE = $(word 4,$(settings_$(SCALE)))
TRAIN = $(word 5,$(settings_$(SCALE)))
SOLVE = $(word 6,$(settings_$(SCALE)))
ifeq ($(SCALE),smoke)
SOLVERS = fbp tv-iterative dd-supervised
endif

TITLE := Mayo low-dose CT

include $(firstword $(wildcard common.mk ../common.mk))

PATIENTS := $(sort $(TRAIN_PATIENTS) $(VAL_PATIENTS) $(TEST_PATIENTS))

all: $(OUT)/report.html $(OUT)/boards.txt
	@cat $(OUT)/boards.txt
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"

ifdef DATA
NOTES := --note 'The scans are the low-dose projections of the Mayo Clinic, rebinned to fan beams.'
download := $(DATA)
source = $(call input,rebin-$*,$(DATA),$(rebinning),--part "$(views)" --part "$(images)")
else
NOTES := --note 'Simulated ellipsoids stand in for the patients, whose names they only borrow.'
download := $(OUT)/simulated
# Folders of 0.1.0 have a stamp with --strict, which changes no scan.
stamp = $(call setting,rebin-$*,$(download) $1)
source = $(download)/$*.done $(or $(wildcard $(call stamp,$(subst --no-p,--strict --no-p,$(rebinning)))), \
	$(call stamp,$(rebinning)))

# The real patients' fields of view.
fields := L075=340 L123=340 L219=340 L014=360 L056=360 L058=380 L209=380 L277=380
field = $(or $(patsubst $1=%,%,$(filter $1=%,$(fields))),400)
simulating := --coarse $(COARSE) --length-mm $(LENGTH_MM) --i0 $(I0) --low-dose 0.25 --seed $(SEED)

$(PATIENTS:%=$(download)/%.done): $(download)/%.done: $(call setting,simulate,$(simulating))
	rm -rf $(download)/$*
	$(RUN) simulate-helical $(simulating) --patient $* --field-mm $(call field,$*) -o $(download)/$*
	@touch $@
endif

# For the patient $*: the flags, and the shell's search for the folders of the two series.
rebinning = --patient $* --size $(SIZE) $(REBIN) $(REBIN_$*)
series = $$(find -L $(call quoted,$(download)) -type d \( -iname '*dose?projections*' -o \
	-iname '*dose?images*' \) -prune -path '*/$*/*' -iname '*$1*')
views = $(call series,low?dose?projections)
images = $(call series,full?dose?images)
lacking = { echo $(call quoted,$(download))" must hold one folder '$1' under $*." >&2; exit 1; }

$(PATIENTS:%=$(OUT)/data/%.h5): $(OUT)/data/%.h5: $$(source)
	@echo 'rebin $(rebinning) -o $@'
	@views=$(views); [ -d "$$views" ] || $(call lacking,low dose projections); \
	images=$(images); [ -d "$$images" ] || $(call lacking,full dose images); \
	$(RUN) rebin "$$views" --truth "$$images" $(rebinning) -o $@

.PHONY: scans
scans: $(PATIENTS:%=$(OUT)/data/%.h5)

# The trainings and the boards. The top of solvers.mk explains these variables.
training.main.train = $(OUT)/data/{patient}.h5
training.main.val = $(OUT)/data/{patient}.h5
BOARDS := main
board.main.test = $(OUT)/data/{patient}.h5

include $(here)solvers.mk $(here)report.mk

$(OUT)/boards.txt: $(OUT)/scores.h5
	@{ $(CTKIT) rank $< && { $(if $(word 2,$(ENTRIES)),echo; $(CTKIT) stattest $<;) true; }; } \
		> $@.partial && mv $@.partial $@
