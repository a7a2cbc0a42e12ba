# The study factors at 96 x 96, with default settings. The Makefile includes this.

geometries = $(shell $(ASK) -C ../studies/factors SCALE=small print-GEOMETRIES)
varied := $(abspath $(WORK))/factors
ROBUSTNESS = $(CTKIT) robustness $(geometries:%=$(varied)/scores/%.h5) --format csv

factors: factors/sensitivity.csv $(patsubst %,faithful-compact/front/fidelity-%.csv,0 1 2)

factors/sensitivity.csv:
	$(MAKE) -C ../studies/factors OUT=$(varied) SCALE=small DEVICE=cpu
	$(MAKE) --always-make $(geometries:%=factors/scores/%.csv)
	$(ROBUSTNESS) --table groups > factors/groups.csv
	$(ROBUSTNESS) --table sensitivity > $@

factors/scores/%.csv:
	$(call keep_scores,$(SCORE) --scans $(varied)/data/scans/$*.h5,$(wildcard $(varied)/recon/$*/*.h5))

# The same study of faithful-compact alone, with more or less weight on the lesions.
front = $(abspath $(WORK))/front-$*
faithful-compact/front/fidelity-%.csv:
	$(MAKE) -C ../studies/factors OUT=$(front) SCALE=small DEVICE=cpu SOLVERS=faithful-compact \
		SET_faithful-compact='--set fidelity=$*' $(geometries:%=$(front)/recon/%/faithful-compact.h5)
	$(call keep_scores,$(SCORE) $(geometries:%=--scans $(front)/data/scans/%.h5), \
		$(geometries:%=$(front)/recon/%/faithful-compact.h5))
