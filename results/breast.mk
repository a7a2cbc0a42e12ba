# The breast study: tuned at 96 x 96, and tested at 512 x 512. The Makefile includes this.

# The published weights of ram-zeroshot were not available, and limited-arc is not for full turns.
solvers := $(filter-out ram-zeroshot limited-arc,$(shell $(ASK) -C ../studies/breast SOLVERS='$(SOLVERS)' print-ENTRIES))
$(if $(solvers),,$(error the study breast lists no solvers))
# A sampler's settings depend on the noise as much as those of a solver that needs no training.
samplers := $(filter diffusion-% fastdiff-%,$(solvers))
breast_study := -C ../studies/breast SOLVERS='$(solvers)'
breast_study += RETUNE='$(shell $(ASK) $(breast_study) print-UNTRAINED) $(samplers)'
small := $(abspath $(WORK))/breast-small
full := $(abspath $(WORK))/breast-full
# With the seed of the searches, the test phantoms could be ones that they saw at the smaller size.
at_full_size := OUT=$(full) SCALE=full SEED=1 DEVICE=cpu
full_study := $(breast_study) $(at_full_size) SEEDS='1 2 3'
breast_data := -C ../studies/breast SOLVERS=fbp $(at_full_size)

# The eight leading trained solvers have three seeds on the retrained board. The two compact ones
# enter it with their runs of the noisy board.
thrice := $(addprefix retrained/,itnet itnet-v2 itnet-v3 dd-supervised uswin learned-primal-dual) \
	noisy/robust-compact noisy/faithful-compact

# The folders of the searches are those that a study's TUNED takes.
ask_breast := $(ASK) $(full_study) TUNE=20
planned := $(shell $(ask_breast) print-SEARCHES print-IMAGES)
searches := $(call missing,breast/tuned/%,$(call stems,$(full)/tuned/%,$(planned)))
runs := $(call stems,$(full)/recon/%.h5,$(planned))
runs := $(filter-out %-seed2 %-seed3,$(runs)) $(filter $(thrice:=-seed%),$(runs))
runs := $(call missing,breast/scores/%.csv,$(runs))

tuning:
	$(if $(searches),$(MAKE) $(breast_study) OUT=$(small) SCALE=small TUNE=20 TUNE_BUDGET=20s \
		$(searches:%=$(small)/tuned/%/settings.toml))
	$(if $(searches),@$(KEEP))

breast: tuning breast/pyronn-hann.csv
	$(if $(runs),$(MAKE) $(full_study) TUNED=$(CURDIR)/breast/tuned $(runs:%=$(full)/recon/%.h5))
	@$(KEEP)

keep: $(patsubst $(small)/%/settings.toml,breast/%,$(wildcard $(searches:%=$(small)/tuned/%/settings.toml))) \
	$(patsubst $(full)/recon/%.h5,breast/scores/%.csv,$(wildcard $(runs:%=$(full)/recon/%.h5)))

breast/tuned/%:
	@$(call refuse_failed,$(small)/tuned/$*)
	mkdir -p $@ && cp $(addprefix $(small)/tuned/$*/,settings.toml search.json seen.txt) $@

breast/scores/%.csv:
	$(call keep_scores,$(SCORE) --scans $(shell $(ask_breast) print-TEST_SCANS.$(*D)),$(full)/recon/$*.h5)

# The baseline of Maier et al.
breast/pyronn-hann.csv:
	$(MAKE) $(breast_data) $(full)/data/noisy-test.h5
	$(CTKIT) reconstruct $(full)/data/noisy-test.h5 --solver fbp --set filter=pyronn-hann \
		--name pyronn-hann $(ON_ONE_CORE) -o $(full)/pyronn-hann.h5
	$(call keep_scores,$(SCORE) --scans $(full)/data/noisy-test.h5,$(full)/pyronn-hann.h5)
