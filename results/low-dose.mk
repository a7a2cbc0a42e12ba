# The study compare on ten patients, in five folds. The Makefile includes this.

# One or more of each family that needs no download.
clinical := fbp os-sart pwls-qggmrf tv-iterative wu-2015 naf fbpconvnet dd-bilateral-n2i itnet-v2 \
	learned-primal-dual fastdiff-flow-px-con robust-compact faithful-compact generalist
low := $(abspath $(WORK))/low-dose
low_study := -C ../studies/compare OUT=$(low) DEVICE=cpu FOLDS=5 TUNE=5 TRAIN=2m SOLVE=1m QUALITY=100
ask_low := $(ASK) $(low_study) SOLVERS='$(clinical)'
low_plan := $(shell $(ask_low) print-SEARCHES print-IMAGES print-PHANTOM_IMAGES)
$(if $(low_plan),,$(error the study compare has no plan))
runs_of = $(filter %/$1.h5,$(low_plan))
clinical := $(call missing,low-dose/quality/%.csv,$(filter $(or $(SOLVERS),%),$(clinical)))

# The grid of 410 mm leaves out some of the tables and arms that the scanner sees.
$(low)/scans.h5:
	$(if $(PATIENTS),,$(error give PATIENTS=FOLDER with the series that ../docs/results.md names))
	@mkdir -p $(@D)
	$(CTKIT) import '$(PATIENTS)' --size 320 --pixel-mm 1.6 -o $(@D)/slices.h5
	$(CTKIT) project $(@D)/slices.h5 --geometry mayo --oversample 2 | \
		$(CTKIT) degrade --views 360 --crop 256 | $(CTKIT) simulate-noise --i0 1e5 -o $@

# These cannot finish a tuning iteration in 20 s, so they spend their time on fewer, longer ones.
slow := os-sart fastdiff-flow-px-con robust-compact
# The sampler's defaults suit few views, and take 1,800 projections a case. There is time for 200.
start := SET_fastdiff-flow-px-con='--set cg_iterations=5 --set iterations=10 --set samples=1'

# $(call compare,SOLVERS,TUNING)
compare = $(if $1,$(MAKE) $(low_study) DATA=$< SOLVERS='$1' $(start) $2 \
	$(foreach name,$1,$(call runs_of,$(name))))

low-dose: $(if $(clinical),$(low)/scans.h5)
	+$(call compare,$(filter-out $(slow),$(clinical)),TUNE_BUDGET=20s)
	+$(call compare,$(filter $(slow),$(clinical)),TUNE=2 TUNE_BUDGET=1m)
	@$(KEEP)

keep: $(foreach name,$(clinical),$(if $(call missing,%,$(call runs_of,$(name))),,low-dose/quality/$(name).csv))

low-dose/quality/%.csv:
	@$(call refuse_failed,$(filter %/$*,$(low_plan)))
	@mkdir -p $(@D)
	for search in $(call stems,$(low)/%,$(filter %/$*,$(low_plan))); do mkdir -p low-dose/$$search && \
		cp $(low)/$$search/settings.toml $(low)/$$search/search.json low-dose/$$search || exit; done
	$(MAKE) --always-make low-dose/scores/$*.csv
	$(CTKIT) quality $(low)/quality/recon/$*.h5 --format csv > $@

low-dose/scores/%.csv:
	$(call keep_scores,$(SCORE) $(addprefix --scans ,$(shell $(ask_low) print-TEST_SCANS)), \
		$(filter $(low)/recon/%,$(call runs_of,$*)))
