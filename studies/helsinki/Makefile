# The Helsinki Tomography Challenge 2022: measured scans of acrylic discs, over arcs of 90 down to
# 30 degrees. Solvers learn from simulated discs, and are scored by the challenge's rule.
#
#   make -j DATA=FOLDER                 the challenge's table, with five minutes for each training
#   make -j DATA=FOLDER validate        all but the test, whose files it neither needs nor opens
#   make -j DATA=FOLDER SCALE=smoke     three solvers at 32 x 32
#   make failures, make retry           list the jobs that failed, or repeat them; give the same variables
#
# DATA holds the .mat files of doi:10.5281/zenodo.8041800, at any depth. It ends in out/boards.txt,
# out/report.html and out/segmentations/. Run it again to go on after a kill. common.mk has more
# settings.

SCALE = full
OUT = out
# The discs are those for training, and those of each arc for validation and the simulated board.
#                  size  discs  val  test  train  solve
settings_smoke  := 32    20     1    2     3s     1m
settings_small  := 64    2000   4    12    30s    5m
settings_full   := 128   6000   6    24    5m     20m
settings_paper  := 128   60000  12   24    1h     20m
SIZE = $(word 1,$(settings_$(SCALE)))
N_TRAIN = $(word 2,$(settings_$(SCALE)))
N_VAL_DISCS = $(word 3,$(settings_$(SCALE)))
N_TEST = $(word 4,$(settings_$(SCALE)))
TRAIN = $(word 5,$(settings_$(SCALE)))
SOLVE = $(word 6,$(settings_$(SCALE)))

# Each ARC-TENTHS gives an arc in degrees, and its share of the training discs.
SHARES = 30-3 40-2 50-1 60-1 70-1 80-1 90-1
# Each ARC-START is cut from the teaching discs.
TEACHING = $(foreach arc,30 60 90,$(addprefix $(arc)-,0 $(if $(filter smoke,$(SCALE)),,130 250)))
# The simulated scanner's errors are about as large as those of the teaching scans.
FAULTS = --scatter 0:0.05 --detector-blur 0:1 --gain-error 0:0.002
I0 = 5e4:3e5

SOLVERS = fbp tv-iterative $(if $(filter smoke,$(SCALE)),,generalist itnet learned-primal-dual) limited-arc
SET_limited-arc = --set one_material=true --set round_field=true
METRIC = mcc
TITLE := Helsinki Tomography Challenge 2022

include $(firstword $(wildcard common.mk ../common.mk))
$(if $(FOLDS)$(filter-out 0,$(QUALITY)),$(error this study takes no FOLDS or QUALITY. Use the study compare))
$(if $(filter 32 64 128 256,$(SIZE)),,$(error SIZE is '$(SIZE)'. Choose 32, 64, 128 or 256))

.PHONY: validate
all: $(OUT)/boards.txt $(OUT)/report.html $(OUT)/segmentations
	@cat $<
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"

validate: $(OUT)/validation.txt
	@cat $<
	@$(CTKIT) study failures $(OUT)

data := $(OUT)/data
calculate = $(shell echo $$(($1)))
grid = --size $1 --bin $(call calculate,512 / $1)
fine := $(call calculate,2 * $(SIZE))
arcs := $(foreach share,$(SHARES),$(firstword $(subst -, ,$(share))))
holed := ta tb tc td
discs := solid_disc $(holed)
tested := $(foreach level,1 2 3 4 5 6 7,$(addprefix 0$(level),a b c))

# Copies of the publisher's files, in one folder.
published = $(patsubst %,$(data)/published/htc2022_%.mat,$1)
teaching_files := $(call published,$(discs:=_full) $(discs:=_full_recon_fbp_seg))
test_files := $(call published,$(tested:=_limited) $(tested:=_recon_fbp_seg))
found = "$$(find -L $(call quoted,$(DATA)) -name $(notdir $1) 2>/dev/null | sort | head -n 1)"
stamp = $(call input,$1,$(DATA),,$(foreach file,$($1_files),--part $(call found,$(file))))

$(teaching_files): $(call stamp,teaching)
$(test_files): $(if $(filter-out validate,$(goals)),$(call stamp,test))
$(teaching_files) $(test_files):
	$(if $(DATA),,$(error give DATA=FOLDER with the challenge's files))
	@file=$(call found,$@); [ -n "$$file" ] || { echo $(call quoted,$(DATA))" holds no $(@F)." \
		"Unpack the teaching and the test data into it, and give its whole path." >&2; exit 1; }; \
	mkdir -p $(@D) && cp -- "$$file" $@.partial && mv -f $@.partial $@

# The scanner. Its axis lies within a fraction of a bin of where the publisher says, so the stated
# geometry stays. Its beam hardening is fitted to the teaching scans.
$(OUT)/scanner.txt: $(call published,$(discs:=_full))
	$(CTKIT) import $^ | $(RUN) calibrate -o $(data)/calibrated.h5 > $@.partial && mv $@.partial $@

hardening := $(data)/hardening.h5
$(hardening): $(call published,$(discs:=_full))
	$(RUN) import $^ $(call grid,128) -o $@

# Simulated discs, scanned on a finer grid. All arcs have their middle at 90 degrees. --arc leaves
# out its last view, and the challenge does not, so it gets half a degree more.
$(arcs:%=$(data)/geometry/%.toml): $(data)/geometry/%.toml: $(call published,solid_disc_full) \
		$(call setting,size,$(SIZE))
	$(CTKIT) import $< $(call grid,$(fine)) | \
		$(CTKIT) degrade --arc $*.5 --arc-start $(call calculate,90 - $* / 2) | $(CTKIT) export -o $@

simulated = $(arcs:%=$(data)/$1/%.h5)
# $(call simulate,COUNT,PART) makes the arc $*. No two parts or arcs share a seed.
simulate = $(CTKIT) phantom discs -n $1 --size $(fine) --seed $(call calculate,1000 * $(SEED) + 100 * $2 + $*) | \
	$(PROJECT) --geometry $< | $(CTKIT) import --size $(SIZE) --bin 2 | \
	$(CTKIT) degrade --hardening-from $(hardening) $(FAULTS) --suffix arc$* | \
	$(CTKIT) simulate-noise --i0 $(I0) | $(CTKIT) correct --hardening-from $(hardening) -o $@
scanner = $(data)/geometry/%.toml $(hardening) $(call setting,scanner,$(FAULTS) $(I0) $(SEED))
tenths = $(patsubst $*-%,%,$(filter $*-%,$(SHARES)))

$(call simulated,train): $(data)/train/%.h5: $(scanner) $(call setting,train-discs,$(N_TRAIN) $(SHARES))
	$(call simulate,$(call calculate,$(N_TRAIN) * $(tenths) / 10),0)
$(call simulated,val): $(data)/val/%.h5: $(scanner) $(call setting,val-discs,$(N_VAL_DISCS))
	$(call simulate,$(N_VAL_DISCS),1)
$(call simulated,held): $(data)/held/%.h5: $(scanner) $(call setting,test-discs,$(N_TEST))
	$(call simulate,$(N_TEST),2)

$(data)/simulated: $(call simulated,held) $(call setting,arcs,$(arcs))
	$(NEW_FOLDER)
	@cp $(filter %.h5,$^) $@.partial
	$(WHOLE_FOLDER)

# The teaching discs. Each is corrected by a fit to the other four.
$(holed:%=$(data)/left-out/%.h5): $(data)/left-out/%.h5: $(teaching_files) $(hardening) \
		$(call setting,size,$(SIZE))
	$(CTKIT) select $(hardening) $(patsubst %,--cases htc2022_%_full,$(filter-out $*,$(discs))) \
		-o $(@D)/without-$*.h5
	$(CTKIT) import $(call published,$*_full) --truth $(call published,$*_full_recon_fbp_seg) \
		$(call grid,$(SIZE)) | $(RUN) correct --hardening-from $(@D)/without-$*.h5 -o $@

$(data)/left-out.h5: $(holed:%=$(data)/left-out/%.h5)
	$(RUN) import $^ -o $@

cutting = --arc $(subst -,.5 --arc-start ,$1) --suffix $1

$(data)/teaching: $(data)/left-out.h5 $(call setting,cuts,$(TEACHING))
	$(NEW_FOLDER)
	$(foreach cut,$(TEACHING),$(RUN) degrade $< $(call cutting,$(cut)) -o $@.partial/$(cut).h5$(newline))
	$(WHOLE_FOLDER)

# The truths keep their 512 x 512 pixels, and take the ids of the scans.
$(data)/teaching-truth: $(teaching_files) $(call setting,cuts,$(TEACHING))
	$(NEW_FOLDER)
	$(RUN) import $(call published,$(holed:=_full)) \
		$(addprefix --truth ,$(call published,$(holed:=_full_recon_fbp_seg))) -o $@.h5
	$(foreach cut,$(TEACHING),$(CTKIT) degrade $@.h5 $(call cutting,$(cut)) | \
		$(CTKIT) export --part truth -o $@.partial/$(cut).tif$(newline))
	@rm $@.h5
	$(WHOLE_FOLDER)

# The test. The scans that solvers get hold no truth.
$(data)/test: $(call published,$(tested:=_limited)) $(hardening) $(call setting,size,$(SIZE))
	$(NEW_FOLDER)
	$(RUN) import $(filter %.mat,$^) $(call grid,$(SIZE)) -o $@.partial/raw/
	$(RUN) correct $@.partial/raw --hardening-from $(hardening) -o $@.partial/
	@rm -r $@.partial/raw
	$(WHOLE_FOLDER)

$(data)/test-truth: $(test_files)
	$(NEW_FOLDER)
	$(RUN) import $(filter %_limited.mat,$^) $(addprefix --truth ,$(filter %_seg.mat,$^)) -o $@.partial/raw/
	for file in $@.partial/raw/*.h5; do \
		$(CTKIT) export $$file --part truth -o $@.partial/$$(basename $$file .h5).tif || exit; done
	@rm -r $@.partial/raw
	$(WHOLE_FOLDER)

# The trainings and the boards. The top of solvers.mk explains these variables.
training.main.train = $(call simulated,train)
training.main.val = $(call simulated,val)
BOARDS := simulated teaching test
board.test = $(data)/{board}/
board.teaching.truth = $(data)/teaching-truth
board.test.truth = $(data)/test-truth

include $(here)solvers.mk

scores = $(patsubst %,$(OUT)/scores/%.h5,$1)
rank = $(CTKIT) rank --metric mcc

$(OUT)/validation.txt: $(OUT)/scanner.txt $(call scores,simulated teaching)
	@{ cat $< && \
		printf '\nMean MCC on simulated discs, by arc\n\n' && $(rank) $(call scores,simulated) --by 'arc(..)$$' && \
		printf '\nMean MCC on the teaching discs, by arc\n\n' && $(rank) $(call scores,teaching) --by 'full-(..)-'; \
	} > $@.partial && mv $@.partial $@

$(OUT)/boards.txt: $(OUT)/validation.txt $(SCORES)
	@{ cat $< && $(if $(word 2,$(ENTRIES)),echo && $(rank) --compare $(SCORES) &&) \
		printf '\nThe challenge: the sum of three MCCs, by level\n\n' && \
		$(rank) $(call scores,test) --by '_0(.)' --table sums; \
	} > $@.partial && mv $@.partial $@

tested_images = $(filter $(OUT)/recon/test/%,$(IMAGES))

$(OUT)/segmentations: $(call scores,test)
	@rm -rf $@
	$(RUN) score --truth $(board.test.truth) $(tested_images) --segment otsu --segmentations $@ > /dev/null

$(OUT)/report.html: $(call scores,test) $(call setting,notes,$(REPORTING))
	$(RUN) report $< --truth $(board.test.truth) $(addprefix --recon ,$(tested_images)) $(REPORTING) -o $@
