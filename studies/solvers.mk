# The solvers of a study, and the rules that tune, train and run one. common.mk includes this.

roster := $(shell $(CTKIT) study solvers --format csv \
	$(foreach name,$(filter-out all,$(SOLVERS)),$(call quoted,$(name))) | tail -n +2)
ifeq ($(roster),)
$(error '$(CTKIT)' lists no solvers. If it was not found, activate its environment or set CTKIT)
endif
names = $(foreach row,$1,$(firstword $(subst $(comma), ,$(row))))
ENTRIES := $(call names,$(roster))
TRAINED := $(call names,$(foreach row,$(roster),$(if $(findstring $(comma)trained,$(row)),$(row))))
UNTRAINED := $(filter-out $(TRAINED),$(ENTRIES))

# For the solver $1: the seeds of its runs, and the file name of its run with the seed $2.
seeds = $(if $(filter $1,$(TRAINED)),$(sort $(SEEDS)),$(SEED))
run_name = $1$(addprefix -seed,$(filter-out $(SEED),$2))
run_names = $(foreach name,$1,$(foreach seed,$(call seeds,$(name)),$(call run_name,$(name),$(seed))))

# Its flags. $2 is the folder of its tuning, if it has one, and $3 the seed.
method = --solver $(if $(wildcard solvers/$1.py),solvers/$1.py:)$1 $(SET_$1) $(addprefix --tuned ,$2)
machine = --seed $(or $1,$(SEED)) --device $(DEVICE) --threads $(THREADS)
budget = --budget $(call quoted,$(addsuffix x,$(filter-out 1,$(THREADS)))$(strip $1)) --clock $(CLOCK)
searching = $(call method,$1) $(call budget,$(TUNE_BUDGET)) $(call machine,) --seeds 0
training = $(call method,$1,$2) $(call budget,$(TRAIN)) $(call machine,$3) --resume
solving = $(call method,$1,$2) --name $1 $(call budget,$(SOLVE)) $(call machine,$3)

# The prerequisites that stand for these flags, for its source, and for the files that SET_NAME names.
named_files = $(if $(SET_$1),$(shell for word in $(SET_$1); do word="$${word$(hash)*=}"; \
	for file in "$$word" "$${word%:*}"; do [ ! -f "$$file" ] || cksum < "$$file"; done; done))
hash := \#
define stamps
source_$1 := $$(filter $1$$(comma)%,$$(roster)) $$(call named_files,$1) $$(if $$(TUNE),tuned,$$(TUNED))
how_tuned_$1 := $$(if $$(TUNE),$$(call setting,tune-$1,$$(source_$1) $$(call searching,$1) $$(TUNE) $$(PROPOSER)))
how_trained_$1 := $$(call setting,train-$1,$$(source_$1) $$(call training,$1))
how_solved_$1 := $$(call setting,solve-$1,$$(source_$1) $$(call solving,$1))
endef
$(foreach solver,$(ENTRIES),$(eval $(call stamps,$(solver))))

# $(call tuning,SOLVER,SEARCH,FOLD,TRAIN,VAL) gives the folder of its tuning, or nothing. With TUNE
# it adds the rule for that. SEARCH is empty, or a name with a slash for a study that has several.
tuning = $(strip $(if $(TUNE),$(call new_tuning,$1,$2$(call in_fold,$3)$1,$4,$5), \
	$(if $(TUNED),$(call earlier_tuning,$(TUNED)/$2$(call in_fold,$3)$1,$(TUNED)/$2$1))))
new_tuning = $(if $(filter $(OUT)/tuned/$2,$(tuned_folders)),, \
		$(eval $(call tuning_rule,$1,$2,$(if $(filter $1,$(TRAINED)),$3),$4))) \
	$(call listed,$(OUT)/tuned/$2)
earlier_tuning = $(call listed,$(or $(firstword $(wildcard $1 $2)), \
	$(error $1 does not exist. Tune that solver first, or leave it out of SOLVERS)))
listed = $(eval tuned_folders := $(sort $(tuned_folders) $1))$1
tuned_files = $(foreach folder,$1,$(folder)/settings.toml $(if $(TUNED),$(wildcard $(folder)/*.py)))

define tuning_rule
$(OUT)/tuned/$2/settings.toml: $3 $4 $(how_tuned_$1) $(of_the_split)
	$$(RUN_ON_DEVICE) study tune $(OUT)/lab/$2 --iterations $(TUNE) -o $$(@D) \
		$$(if $$(PROPOSER),--proposer=$$(call quoted,$$(PROPOSER))) -- \
		$(addprefix --train ,$3) $(addprefix --val ,$4) $$(call searching,$1)
endef

# $(call train,MODEL,SOLVER,TUNING,SEED,TRAIN,VAL) adds the rule for a model.
train = $(eval $(training_rule))
define training_rule
$1: $5 $6 $(call tuned_files,$3) $(how_trained_$2) $(of_the_split)
	$$(FORGET_STALE)
	$$(TRY) train $5 $(addprefix --val ,$6) $$(call training,$2,$3,$4) -o $$@
endef
# A checkpoint that is older than the inputs is not of this run.
FORGET_STALE = @for input in $^; do [ ! $$input -nt $@.checkpoint ] || rm -f $@.checkpoint; done

# $(call solve,IMAGES,SOLVER,TUNING,SEED,SCANS,MODEL) adds the rule for a reconstruction. A solver
# that is not trained leaves the model out.
solve = $(eval $(call solving_rule,$1,$2,$3,$4,$5,$(if $(filter $2,$(TRAINED)),$6)))
define solving_rule
$1: $5 $6 $(call tuned_files,$3) $(how_solved_$2)
	$$(TRY) reconstruct $5 $(if $6,--model $6 $(WITH_MODEL)) $$(call solving,$2,$3,$4) -o $$@
endef

# $(call for_each_run,FUNCTION,SOLVER,TUNING) calls FUNCTION with SOLVER, TUNING, seed and run name.
for_each_run = $(foreach seed,$(call seeds,$2),$(call $1,$2,$(strip $3),$(seed),$(call run_name,$2,$(seed))))

clock_note = $(if $(filter cpu,$(CLOCK)),On the CPU$(comma) times count CPU time for each core.)
solver_notes = --note $(call quoted,$(strip Each solver had $(TRAIN) to train and $(SOLVE) to \
	reconstruct $(or $(SOLVED_AT_ONCE),a test set), on $(THREADS) core(s). $(clock_note) \
	$(if $(TUNE),Each was first tuned on validation for $(TUNE) iterations of $(TUNE_BUDGET).) \
	$(if $(TUNED),Each has the settings of an earlier search.) \
	$(if $(FOLDS),There are $(FOLDS) folds$(comma) each with its own weights and tuning.) \
	$(if $(word 2,$(SEEDS)),Training was repeated with the seeds $(SEEDS).)))
