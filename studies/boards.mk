# Three boards from $(OUT)/data/all.h5, which the including study makes, divided as SPLIT says:
#   noiseless   trained and tested without noise
#   noisy       the same models, tested at I0 photons a ray
#   retrained   trained again, and tested, at I0

# These are made for one set of weights. Each trains once, for the same time as the others, on
# the noiseless and the noisy scans together, and that model enters all three boards.
MIXED ?= robust-compact

BOARDS := noiseless noisy retrained
mixed := $(filter $(MIXED),$(TRAINED))
twice := $(filter-out $(MIXED),$(TRAINED))
clean = $(OUT)/data/$1.h5
noisy = $(OUT)/data/noisy-$1.h5
files = $(patsubst %,$(OUT)/$1/%.h5,$2)

all: $(OUT)/report.html $(OUT)/boards.txt
	@cat $(OUT)/boards.txt
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"

# A pattern rule, as only those make several files at once in every version of make.
%/train.h5 %/val.h5 %/test.h5: %/all.h5 $(call setting,split,$(SPLIT) $(SEED))
	$(RUN) split $< $(SPLIT) --seed $(SEED) -o $*

$(call noisy,train) $(call noisy,val) $(call noisy,test): $(call noisy,%): $(call clean,%) \
		$(call setting,noise,$(I0) $(SEED))
	$(RUN) simulate-noise $< --i0 $(I0) --seed $(SEED) -o $@

# Training. Checkpoints are chosen on validation scans of the same kind.
$(call files,models/noiseless,$(twice)): $(OUT)/models/noiseless/%.h5: \
		$(call clean,train) $(call clean,val) $$(call how_trained,$$*)
	$(FORGET_STALE)
	$(TRY) train $< --val $(call clean,val) $(call training,$*) -o $@

$(call files,models/noisy,$(twice)): $(OUT)/models/noisy/%.h5: \
		$(call noisy,train) $(call noisy,val) $$(call how_trained,$$*)
	$(FORGET_STALE)
	$(TRY) train $< --val $(call noisy,val) $(call training,$*) -o $@

$(call files,models/mixed,$(mixed)): $(OUT)/models/mixed/%.h5: $(call clean,train) \
		$(call noisy,train) $(call clean,val) $(call noisy,val) $$(call how_trained,$$*)
	$(FORGET_STALE)
	$(TRY) train $(wordlist 1,2,$^) --val $(word 3,$^) --val $(word 4,$^) $(call training,$*) -o $@

# Reconstruction. A solver that is not retrained enters the third board with its noisy images.
first_model = $(if $(filter $1,$(TRAINED)),$(OUT)/models/$(if $(filter $1,$(mixed)),mixed,noiseless)/$1.h5)
RECONSTRUCT = $(TRY) reconstruct $< $(addprefix --model ,$(filter $(OUT)/models/%,$^)) \
	$(call solving,$*) -o $@

entries_noiseless := $(call files,recon/noiseless,$(ENTRIES))
entries_noisy := $(call files,recon/noisy,$(ENTRIES))
entries_retrained := $(call files,recon/retrained,$(twice)) \
	$(call files,recon/noisy,$(UNTRAINED) $(mixed))

$(entries_noiseless): $(OUT)/recon/noiseless/%.h5: \
		$(call clean,test) $$(call first_model,$$*) $$(call how_solved,$$*)
	$(RECONSTRUCT)

$(entries_noisy): $(OUT)/recon/noisy/%.h5: \
		$(call noisy,test) $$(call first_model,$$*) $$(call how_solved,$$*)
	$(RECONSTRUCT)

$(call files,recon/retrained,$(twice)): $(OUT)/recon/retrained/%.h5: \
		$(call noisy,test) $(OUT)/models/noisy/%.h5 $$(call how_solved,$$*)
	$(RECONSTRUCT)

.PHONY: reconstructions
reconstructions: $(entries_noiseless) $(entries_noisy) $(entries_retrained)

# Judging.
scores := $(call files,scores,$(BOARDS))
$(scores): $(OUT)/scores/%.h5: $$(if $$(filter noiseless,$$*),$(call clean,test),$(call noisy,test)) \
		$$(entries_$$*) $(call setting,entries,$(ENTRIES) / $(mixed))
	$(RUN) score --scans $< $(entries_$*) -o $@

NOTES += --note 'Each solver had $(TRAIN) to train and $(SOLVE) to reconstruct the test set, on \
	$(THREADS) core(s). The noisy boards have $(I0) photons a ray.'
NOTES += $(if $(mixed),--note 'Trained once$(comma) on noiseless and noisy scans together: $(mixed).')
without := $(addprefix --exclude ,$(filter $(SET_APART),$(ENTRIES)))

$(OUT)/boards.txt: $(scores)
	@{ for board in $(scores); do echo "$$board" && $(CTKIT) rank $$board && echo || exit; done && \
	$(CTKIT) rank --compare $^ && $(if $(without),echo && echo 'Without $(filter $(SET_APART),$(ENTRIES))' && \
	$(CTKIT) rank --compare $^ $(without) &&) true; } > $@.partial && mv $@.partial $@

$(OUT)/report.html: $(scores) $(call setting,notes,$(TITLE) $(NOTES))
	$(RUN) report --compare $(scores) --scans $(call clean,test) --scans $(call noisy,test) \
		$(addprefix --recon ,$(wildcard $(OUT)/recon/*)) --title '$(TITLE)' $(NOTES) \
		--figures $(OUT)/figures -o $@
