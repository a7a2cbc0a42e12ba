# The breast study: tuned at 96 x 96, and tested at 512 x 512. The Makefile includes this.

# The published weights of ram-zeroshot were not available.
roster := $(shell cd ../studies/breast && $(CTKIT) study solvers --format csv $(SOLVERS) | grep -v ram-zeroshot)
comma := ,
named = $(strip $(foreach row,$(roster),$(if $(findstring $(comma)$1$(comma),$(row)),$(firstword $(subst $(comma), ,$(row))))))
untrained := $(call named,untrained)
trained := $(call named,trained)
mixed := $(filter robust-compact faithful-compact,$(trained))
twice := $(filter-out $(mixed),$(trained))
ifeq ($(untrained)$(trained),)
$(error '$(CTKIT)' lists no solvers. If it was not found, activate its environment or set CTKIT)
endif

breast_study := -C ../studies/breast SOLVERS='$(untrained) $(trained)' RETUNE='$(untrained)'

# The folders are those that a study's TUNED takes.
searches := $(call missing,breast/tuned/%,$(addprefix noiseless/,$(untrained) $(twice)) \
	$(addprefix retuned/,$(untrained)) $(addprefix mixed/,$(mixed)))
small := $(abspath $(WORK))/breast-small

tuning:
	$(if $(searches),$(MAKE) $(breast_study) OUT=$(small) SCALE=small TUNE=20 TUNE_BUDGET=20s \
		$(searches:%=$(small)/tuned/%/settings.toml))
	$(if $(searches),@$(KEEP))

# A board that changes nothing for a solver has no run of it, and takes that of the board before.
runs := $(call missing,breast/scores/%.csv,$(foreach name,$(untrained) $(trained),noiseless/$(name) \
	noisy/$(name) $(addprefix retrained/,$(filter $(name),$(twice))) \
	$(addprefix retuned/,$(filter $(name),$(untrained)))))
full := $(abspath $(WORK))/breast-full

# With the seed of the searches, the test phantoms could be ones that they saw at the smaller size.
breast: tuning
	$(if $(runs),$(MAKE) $(breast_study) OUT=$(full) SCALE=full SEED=1 DEVICE=cpu \
		TUNED=$(CURDIR)/breast/tuned $(runs:%=$(full)/recon/%.h5))
	@$(KEEP)

keep: $(patsubst $(small)/%/settings.toml,breast/%,$(wildcard $(searches:%=$(small)/tuned/%/settings.toml))) \
	$(patsubst $(full)/recon/%.h5,breast/scores/%.csv,$(wildcard $(runs:%=$(full)/recon/%.h5)))

breast/tuned/%:
	@$(call refuse_failed,$(small)/tuned/$*)
	mkdir -p $@ && cp $(small)/tuned/$*/settings.toml $(small)/tuned/$*/search.json $@

breast/scores/%.csv:
	@mkdir -p $(@D)
	$(SCORE) --scans $(full)/data/$(if $(filter noiseless/%,$*),,noisy-)test.h5 $(full)/recon/$*.h5 > $@
