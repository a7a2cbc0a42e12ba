# Makes the results in this folder, with the studies that any user has. Only what is missing is made,
# so remove a result to check it. The studies work in ../out/results, and go on after a kill; what is
# finished there is copied, not run again.
#
#   make -j tuning    search each solver's settings on small breast phantoms; about five core-hours
#   make -j breast    train and test with those settings at 512 x 512
#   make keep         copy the results that are ready, also while others still run
#
# SOLVERS='NAME...' limits a stage to these solvers.

CTKIT ?= ctkit
WORK ?= ../out/results
.PHONY: tuning breast keep

# The published weights of ram-zeroshot were not available.
roster := $(shell cd ../studies/breast && $(CTKIT) study solvers --format csv $(SOLVERS) | grep -v ram-zeroshot)
comma := ,
named = $(strip $(foreach row,$(roster),$(if $(findstring $(comma)$1$(comma),$(row)),$(firstword $(subst $(comma), ,$(row))))))
untrained := $(call named,untrained)
trained := $(call named,trained)
mixed := $(filter robust-compact,$(trained))
twice := $(filter-out $(mixed),$(trained))
ifeq ($(untrained)$(trained),)
$(error '$(CTKIT)' lists no solvers. If it was not found, activate its environment or set CTKIT)
endif

# $(call missing,PATTERN,NAMES) gives the names for which there is no such file.
missing = $(strip $(foreach name,$2,$(if $(wildcard $(subst %,$(name),$1)),,$(name))))
breast_study := -C ../studies/breast SOLVERS='$(untrained) $(trained)' RETUNE='$(untrained)'

# The folders are those that a study's TUNED takes.
searches := $(call missing,breast/tuned/%,$(addprefix noiseless/,$(untrained) $(twice)) \
	$(addprefix retuned/,$(untrained)) $(addprefix mixed/,$(mixed)))
small := $(abspath $(WORK))/breast-small

tuning:
	$(if $(searches),$(MAKE) $(breast_study) OUT=$(small) SCALE=small TUNE=20 TUNE_BUDGET=20s \
		$(searches:%=$(small)/tuned/%/settings.toml))
	$(if $(searches),@$(MAKE) --no-print-directory --keep-going keep)

# A board that changes nothing for a solver has no run of it, and takes that of the board before.
runs := $(call missing,breast/scores/%.csv,$(foreach name,$(untrained) $(trained),noiseless/$(name) \
	noisy/$(name) $(addprefix retrained/,$(filter $(name),$(twice))) \
	$(addprefix retuned/,$(filter $(name),$(untrained)))))
full := $(abspath $(WORK))/breast-full

# With the seed of the searches, the test phantoms could be ones that they saw at the smaller size.
breast: tuning
	$(if $(runs),$(MAKE) $(breast_study) OUT=$(full) SCALE=full SEED=1 DEVICE=cpu \
		TUNED=$(CURDIR)/breast/tuned $(runs:%=$(full)/recon/%.h5))
	@$(MAKE) --no-print-directory --keep-going keep

keep: $(patsubst $(small)/%/settings.toml,breast/%,$(wildcard $(searches:%=$(small)/tuned/%/settings.toml))) \
	$(patsubst $(full)/recon/%.h5,breast/scores/%.csv,$(wildcard $(runs:%=$(full)/recon/%.h5)))

breast/tuned/%:
	mkdir -p $@ && cp $(small)/tuned/$*/settings.toml $(small)/tuned/$*/search.json $@

# A run that failed or did not finish is no result.
.DELETE_ON_ERROR:
breast/scores/%.csv:
	@mkdir -p $(@D)
	$(CTKIT) score --scans $(full)/data/$(if $(filter noiseless/%,$*),,noisy-)test.h5 $(full)/recon/$*.h5 \
		--require 'hr>=0' --strict --threads 1 --format csv > $@
