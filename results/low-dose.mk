# The study compare on ten patients, in five folds. The Makefile includes this.

# One or more of each family that needs no download.
clinical := fbp os-sart pwls-qggmrf tv-iterative wu-2015 naf fbpconvnet dd-bilateral-n2i itnet-v2 \
	learned-primal-dual fastdiff-flow-px-con robust-compact faithful-compact
clinical := $(call missing,low-dose/quality/%.csv,$(filter $(or $(SOLVERS),%),$(clinical)))
folds := 1 2 3 4 5
low := $(abspath $(WORK))/low-dose

# The grid of 410 mm leaves out some of the tables and arms that the scanner sees.
$(low)/scans.h5:
	$(if $(PATIENTS),,$(error give PATIENTS=FOLDER$(comma) the series that ../docs/results.md names))
	@mkdir -p $(@D)
	$(CTKIT) import '$(PATIENTS)' --size 320 --pixel-mm 1.6 -o $(@D)/slices.h5
	$(CTKIT) project $(@D)/slices.h5 --geometry mayo --oversample 2 | \
		$(CTKIT) degrade --views 360 --crop 256 | $(CTKIT) simulate-noise --i0 1e5 -o $@

runs_of = $(folds:%=$(low)/recon/%/$1.h5) $(low)/quality/recon/$1.h5

# Tuning iterations of a minute give each case at least the time that it has in the test. In 20 s, the
# first two do not finish, and os-sart is stopped before it fits the noise, as it then does in the test.
slow := fastdiff-flow-px-con robust-compact os-sart
# The sampler's defaults suit few views, and take 1,800 projections a case. There is time for 200.
start := SET_fastdiff-flow-px-con='--set cg_iterations=5 --set iterations=10 --set samples=1'

# $(call compare,SOLVERS,TUNE_BUDGET)
compare = $(if $1,$(MAKE) -C ../studies/compare OUT=$(low) DATA=$< SOLVERS='$1' $(start) DEVICE=cpu \
	FOLDS=5 TUNE=5 TUNE_BUDGET=$2 TRAIN=2m SOLVE=1m QUALITY=100 $(foreach name,$1,$(call runs_of,$(name))))

low-dose: $(if $(clinical),$(low)/scans.h5)
	+$(call compare,$(filter-out $(slow),$(clinical)),20s)
	+$(call compare,$(filter $(slow),$(clinical)),1m)
	@$(KEEP)

keep: $(foreach name,$(clinical),$(if $(call missing,%,$(call runs_of,$(name))),,low-dose/quality/$(name).csv))

low-dose/quality/%.csv:
	@$(call refuse_failed,$(folds:%=$(low)/tuned/%/$*))
	@mkdir -p $(@D) low-dose/scores $(folds:%=low-dose/tuned/%/$*)
	for fold in $(folds); do \
		cp $(low)/tuned/$$fold/$*/settings.toml $(low)/tuned/$$fold/$*/search.json low-dose/tuned/$$fold/$*; \
	done
	$(SCORE) $(folds:%=--scans $(low)/data/%/test.h5) $(folds:%=$(low)/recon/%/$*.h5) > $(low)/$*.csv
	mv $(low)/$*.csv low-dose/scores/
	$(CTKIT) quality $(low)/quality/recon/$*.h5 --format csv > $@
