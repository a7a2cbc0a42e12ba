# Makes the results in this folder, with the studies that any user has. Only what is missing is made,
# so remove a result to check it. The studies work in ../out/results, and go on after a kill.
#
#   make -j tuning    search each solver's settings on small breast phantoms; about five core-hours
#   make keep         copy the searches that have ended, also while others still run

CTKIT ?= ctkit
WORK ?= ../out/results
.PHONY: tuning keep

# The published weights of ram-zeroshot were not available.
roster := $(shell cd ../studies/breast && $(CTKIT) study solvers --format csv | grep -v ram-zeroshot)
comma := ,
named = $(foreach row,$(roster),$(if $(findstring $(comma)$1$(comma),$(row)),$(firstword $(subst $(comma), ,$(row)))))
untrained := $(call named,untrained)
trained := $(call named,trained)

# The folders are those that a study's TUNED takes.
searches := $(addprefix noiseless/,$(untrained) $(filter-out robust-compact,$(trained))) \
	$(addprefix retuned/,$(untrained)) mixed/robust-compact
missing := $(foreach search,$(searches),$(if $(wildcard breast/tuned/$(search)),,$(search)))
small := $(abspath $(WORK))/breast-small

tuning:
	$(if $(strip $(missing)),$(MAKE) -C ../studies/breast OUT=$(small) SCALE=small TUNE=20 \
		TUNE_BUDGET=20s RETUNE='$(untrained)' $(missing:%=$(small)/tuned/%/settings.toml))
	@$(MAKE) --no-print-directory keep

keep:
	@for search in $(missing); do \
		[ -f $(small)/tuned/$$search/settings.toml ] || { echo "$$search is still missing"; continue; }; \
		mkdir -p breast/tuned/$$search && \
		cp $(small)/tuned/$$search/settings.toml $(small)/tuned/$$search/search.json breast/tuned/$$search || exit; \
	done
