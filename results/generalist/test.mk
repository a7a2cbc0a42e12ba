# The one test of generalist's weights, beside the defaults of the solvers with nothing to train.
# The Makefile of results/ includes this, and describes its goals.

TESTED ?= generalist
KEPT ?= generalist/scores
tested := $(abspath $(WORK))/generalist
entrant := $(basename $(notdir $(TESTED)))
, := ,
.PHONY: generalist-scans generalist-rivals generalist-test

include generalist/mixes/mixes.mk

# The sets of scans, and the rivals on each. Tuned ones are on the boards in breast/ and low-dose/.
rivals := tv-iterative pwls-qggmrf tgv manhart-pwls-tv tv-smoothed sirt
noiseless := noiseless-breast noiseless-torso
contested := $(mixes:%=mix-%) $(noiseless)
rivals_on = $(if $(filter $(noiseless),$1),pwls-qggmrf tv-iterative,$(rivals))

generalist-scans: $(patsubst %,$(tested)/scans/%.h5,breast $(contested))
generalist-rivals: $(patsubst %,$(KEPT)/%/rivals.csv,$(call missing,$(KEPT)/%/rivals.csv,$(contested)))
generalist-test: $(call missing,%,$(contested:%=$(KEPT)/%/$(entrant).csv) \
	$(KEPT)/breast/$(entrant)-1m.csv $(KEPT)/time/$(entrant).csv)

# The scans. Those of 512 x 512 come from the breast study.

of_breast = $(addprefix $(full)/data/,noisy-train.h5 noisy-val.h5 noisy-test.h5)

$(tested)/scans/breast.h5:
	$(MAKE) $(breast_data) $(of_breast)
	@mkdir -p $(@D) && ln -sf $(full)/data/noisy-test.h5 $@

$(tested)/scans/noiseless-breast.h5: | $(tested)/scans/breast.h5
	$(CTKIT) select $(full)/data/test.h5 --cases 1-6 -o $@

$(tested)/scans/noiseless-torso.h5:
	@mkdir -p $(@D)
	$(call phantoms,torso,192) | $(CTKIT) project --geometry mayo --oversample 2 | \
		$(CTKIT) degrade --views 108 -o $@

# The runs, on one thread and without a budget. Their seconds are CPU time.

# $(call scored,SET,IMAGES)
scored = $(call keep_scores,$(SCORE) --scans $(tested)/scans/$1.h5,$2)
# Images of other weights or code are not those of this test.
tested_files := $(wildcard $(TESTED) ../solvers/$(TESTED).py ../solvers/$(TESTED)-*.safetensors)

.SECONDEXPANSION:
.PRECIOUS: $(tested)/recon/%.h5

$(tested)/recon/%.h5: $$(if $$(filter $(entrant),$$(*F)),$(tested_files)) | $(tested)/scans/$$(*D).h5
	CTKIT_CACHE=$(tested)/.cache $(CTKIT) reconstruct $| --name $(*F) $(ON_ONE_CORE) \
		--solver $(if $(filter $(entrant),$(*F)),$(TESTED),$(*F)) -o $@

$(KEPT)/%/rivals.csv: $$(addprefix $(tested)/recon/$$*/,$$(addsuffix .h5,$$(call rivals_on,$$*)))
	$(call scored,$*,$^)

$(contested:%=$(KEPT)/%/$(entrant).csv): $(KEPT)/%/$(entrant).csv: $(tested)/recon/%/$(entrant).h5
	$(call scored,$*,$<)

# One CPU minute on the training scans of the breast study, whose networks had five from scratch.
$(tested)/$(entrant)-1m.h5: $(tested_files) | $(tested)/scans/breast.h5
	$(CTKIT) train $(word 1,$(of_breast)) --val $(word 2,$(of_breast)) --from $(TESTED) \
		--budget 1m --seed 1 --resume $(ON_ONE_CORE) -o $@

$(tested)/recon/breast/$(entrant)-1m.h5: $(tested)/$(entrant)-1m.h5
	$(CTKIT) reconstruct $(tested)/scans/breast.h5 --model $< --solver $(TESTED) \
		--name $(entrant)-1m $(ON_ONE_CORE) -o $@

$(KEPT)/breast/$(entrant)-1m.csv: $(tested)/recon/breast/$(entrant)-1m.h5
	$(call scored,breast,$<)

# Times compare only if they were taken together, on one machine.
$(tested)/scans/time.h5: | $(tested)/scans/breast.h5
	$(CTKIT) select $| --cases 1-4 -o $@

$(KEPT)/time/$(entrant).csv: $(tested_files) | $(tested)/scans/time.h5
	$(CTKIT) reconstruct $| --solver tv-iterative $(ON_ONE_CORE) -o $(tested)/time/rival.h5
	$(CTKIT) reconstruct $| --solver $(TESTED) --name $(entrant) $(ON_ONE_CORE) -o $(tested)/time/own.h5
	$(call scored,time,$(tested)/time/rival.h5 $(tested)/time/own.h5)
