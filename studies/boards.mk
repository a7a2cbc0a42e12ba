# Three boards from $(OUT)/data/all.h5, which the including study makes, divided as SPLIT says:
#   noiseless   tuned, trained and tested without noise
#   noisy       the same models, tested at I0 photons a ray
#   retrained   trained again with the same settings, and tested, at I0
# RETUNE=yes adds a fourth. With RETUNE='NAME...', the other solvers enter it as they are retrained.
#   retuned     tuned again, trained and tested at I0

# These are made for one set of weights. Each is tuned and trained once, for the same time as the
# others, on the noiseless and the noisy scans together, and that model enters all boards.
MIXED ?= robust-compact faithful-compact

mixed := $(filter $(MIXED),$(TRAINED))
twice := $(filter-out $(MIXED),$(TRAINED))
retune := $(filter-out no,$(RETUNE))
retuned := $(filter-out $(mixed),$(if $(filter yes,$(retune)),$(ENTRIES),$(retune)))
BOARDS := noiseless noisy retrained $(if $(retune),retuned)
ifneq ($(filter-out yes $(ENTRIES),$(retune))$(if $(TUNE)$(TUNED),,$(retune)),)
$(error RETUNE is '$(RETUNE)'. Give yes or names from SOLVERS, and give TUNE or TUNED too)
endif

# Of the fold that the variable `fold` names.
clean = $(patsubst %,$(OUT)/data/$(call in_fold,$(fold))%.h5,$1)
noisy = $(call clean,$(addprefix noisy-,$1))
files = $(patsubst %,$(OUT)/$1/$(call in_fold,$(fold))%.h5,$2)
of_all_folds = $(foreach fold,$(folds),$(call $1,$2,$3))

all: $(OUT)/report.html $(OUT)/boards.txt
	@cat $(OUT)/boards.txt
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"

$(split_files): $(call setting,split,$(splitting))
$(split_parts): %/all.h5
	$(FORGET_FOLDS)
	$(RUN) split $< $(splitting) -o $*

$(call of_all_folds,noisy,train val test): $$(@D)/$$(subst noisy-,,$$(@F)) \
		$(call setting,noise,$(I0) $(SEED))
	$(RUN) simulate-noise $< --i0 $(I0) --seed $(SEED) -o $@

# Training and reconstruction. Tuning and checkpoints go by validation scans of the same kind.
data_noiseless = $(call clean,$1)
data_noisy = $(call noisy,$1)
data_retuned = $(call noisy,$1)
data_mixed = $(call clean,$1) $(call noisy,$1)
tuned_on = $(call tuning,$1,$2/,$(fold),$(call data_$2,train),$(call data_$2,val))
model = $(call files,models/$1,$2)

# These take SOLVER, TUNING, SEED and the run's name; and then the kind of training, or the board,
# the test scans and the kind of training.
trained = $(if $(filter $1,$(TRAINED)), \
	$(call train,$(call model,$5,$4),$1,$2,$3,$(call data_$5,train),$(call data_$5,val)))
tested = $(call solve,$(call files,recon/$5,$4),$1,$2,$3,$(call $6,test),$(call model,$7,$4))
first_kind = $(if $(filter $1,$(mixed)),mixed,noiseless)

first_boards = $(call trained,$1,$2,$3,$4,$(first_kind)) \
	$(call tested,$1,$2,$3,$4,noiseless,clean,$(first_kind)) \
	$(call tested,$1,$2,$3,$4,noisy,noisy,$(first_kind)) \
	$(if $(filter $1,$(twice)), \
		$(call trained,$1,$2,$3,$4,noisy) $(call tested,$1,$2,$3,$4,retrained,noisy,noisy))
last_board = $(call trained,$1,$2,$3,$4,retuned) $(call tested,$1,$2,$3,$4,retuned,noisy,retuned)

$(foreach fold,$(folds), \
	$(foreach solver,$(ENTRIES), \
		$(call for_each_run,first_boards,$(solver),$(call tuned_on,$(solver),$(call first_kind,$(solver))))) \
	$(foreach solver,$(retuned), \
		$(call for_each_run,last_board,$(solver),$(call tuned_on,$(solver),retuned))))

# The phantom is measured with the solvers of the board retrained.
tuning_of = $(call tuned_on,$1,$(first_kind))
model_of = $(call model,$(if $(filter $1,$(mixed)),mixed,noisy),$2)
$(foreach fold,$(firstword $(folds)),$(call measure_quality,$(call noisy,test),model_of))

# A solver for which a board changes nothing enters it with the images of the board before.
images = $(call of_all_folds,files,recon/$1,$(call run_names,$2))
as_retrained = $(call images,retrained,$(filter $(twice),$1)) $(call images,noisy,$(filter-out $(twice),$1))
entries_noiseless := $(call images,noiseless,$(ENTRIES))
entries_noisy := $(call images,noisy,$(ENTRIES))
entries_retrained := $(call as_retrained,$(ENTRIES))
entries_retuned := $(call images,retuned,$(retuned)) $(call as_retrained,$(filter-out $(retuned),$(ENTRIES)))

.PHONY: reconstructions
reconstructions: $(foreach board,$(BOARDS),$(entries_$(board)))

# Judging.
scores := $(BOARDS:%=$(OUT)/scores/%.h5)
test_scans = $(call of_all_folds,$(if $(filter noiseless,$1),clean,noisy),test)
$(scores): $(OUT)/scores/%.h5: $$(call test_scans,$$*) $$(entries_$$*) \
		$$(call setting,entries-$$*,$$(entries_$$*))
	$(RUN) score $(addprefix --scans ,$(call test_scans,$*)) $(entries_$*) -o $@

NOTES += --note 'The noisy boards have $(I0) photons a ray.'
NOTES += $(if $(mixed),--note 'Trained once$(comma) on noiseless and noisy scans together: $(mixed).')
without := $(addprefix --exclude ,$(filter $(SET_APART),$(ENTRIES)))

# A comparison needs a ranked solver on the first board, and says so if there is none.
$(OUT)/boards.txt: $(scores)
	@{ for board in $(scores); do echo "$$board" && $(CTKIT) rank $$board && echo || exit; done && \
	$(CTKIT) rank --compare $^; $(if $(without),echo; echo 'Without $(filter $(SET_APART),$(ENTRIES))'; \
	$(CTKIT) rank --compare $^ $(without);) true; } > $@.partial && mv $@.partial $@

$(OUT)/report.html: $(scores) $(quality_file) $(call setting,notes,$(REPORTING) $(quality_file))
	$(RUN) report --compare $(scores) $(quality_file) \
		$(addprefix --scans ,$(call test_scans,noiseless) $(call test_scans,noisy)) \
		$(addprefix --recon $(OUT)/recon/,noiseless noisy $(if $(twice),retrained) $(if $(retuned),retuned)) \
		$(REPORTING) -o $@
