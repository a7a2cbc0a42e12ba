# The study factors at 96 x 96, with default settings. The Makefile includes this.

geometries := 96-360 48-360 96-180 48-180
varied := $(abspath $(WORK))/factors

factors: factors/sensitivity.csv

factors/sensitivity.csv:
	$(MAKE) -C ../studies/factors OUT=$(varied) SCALE=small DEVICE=cpu
	@mkdir -p factors/scores
	for set in $(geometries); do \
		$(SCORE) --scans $(varied)/data/scans/$$set.h5 $(varied)/recon/$$set/*.h5 > factors/scores/$$set.csv || exit; \
	done
	$(CTKIT) robustness $(geometries:%=$(varied)/scores/%.h5) --table sensitivity --format csv > $@
