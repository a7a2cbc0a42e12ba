# Measured scans, scored on the views that were dropped from them. The Makefile includes this.

real := $(abspath $(WORK))/measured
scanners := helsinki walnut tooth
# The solvers of the low-dose and factors boards, itnet, and all others that need no training.
as_they_are := fbp sirt cgls os-sart tv-iterative tv-smoothed manhart-pwls-tv pwls-qggmrf tgv wu-2015 \
	generalist naf dip-tv r2gaussian
to_train := itnet itnet-v2 learned-primal-dual fbpconvnet dd-supervised dd-bilateral-n2i manduca-bilateral \
	param-efficient robust-compact faithful-compact fastdiff-flow-px-con fastdiff-wdm-wav-con
runs_on = $(foreach name,$1,$(scanners:%=%/$(name)))
measured_runs := $(call runs_on,$(filter $(or $(SOLVERS),%),$(as_they_are) $(to_train)))

.PHONY: measured
measured: $(call missing,%,$(measured_runs:%=measured/%.csv))

# As in ../docs/tutorial-measured.md. There are 20 seconds to reconstruct each object.
raw_helsinki = '$(call given,HELSINKI)'/htc2022_solid_disc_full.mat '$(HELSINKI)'/htc2022_t?_full.mat --bin 3
raw_walnut = '$(call given,WALNUT)' --bin 8
raw_tooth = '$(call given,TOOTH)' --bin 2 --pixel-mm 0.005
#                   views  seconds  attenuation, over that of 'phantom assorted'
scanner_helsinki := 60     100      1.7
scanner_walnut   := 120    20       1.5
scanner_tooth    := 45     40       40

$(scanners:%=$(real)/%/scans.h5): $(real)/%/scans.h5:
	@mkdir -p $(@D)
	$(CTKIT) import $(raw_$*) --size 192 | $(CTKIT) calibrate | \
		$(CTKIT) correct --rings $(if $(filter helsinki,$*),--hardening-from -) | \
		$(CTKIT) degrade --views $(word 1,$(scanner_$*)) -o $@

# With no truth to learn from, networks train on generated objects that are about as dense and as
# noisy as the measured ones. Some of those reach past the detector.
PAST_THE_DETECTOR := --accept coverage --accept truncation
$(scanners:%=$(real)/%/train.h5): $(real)/%/train.h5: $(real)/%/scans.h5
	$(CTKIT) export $< -o $(@D)/geometry.toml
	$(CTKIT) phantom assorted -n 408 --size 192 --seed 5 | $(CTKIT) export -o $(@D)/objects.npy
	$(CTKIT) import $(@D)/objects.npy --scale $(word 3,$(scanner_$*)) --patients image \
			--window 0 $$(awk 'BEGIN { print 0.05 * $(word 3,$(scanner_$*)) }') | \
		$(CTKIT) project --geometry $(@D)/geometry.toml $(PAST_THE_DETECTOR) | \
		$(CTKIT) simulate-noise --i0 5e4:3e5 | $(CTKIT) split --train 400 --val 8 --test 0 -o $(@D)

# The stems are SCANNER/SOLVER.
.SECONDEXPANSION:
.SECONDARY: $(foreach run,$(measured_runs),$(real)/$(run).model.h5)
$(real)/%.model.h5: $(real)/$$(*D)/train.h5
	$(CTKIT) train $< --val $(<D)/val.h5 --solver $(*F) --budget 1m --resume $(ON_ONE_CORE) -o $@

SCORE_HELD_OUT = $(CTKIT) score --strict --threads 1 --format csv --columns \
	solver,case,group,hr_held_out,held_out_error,held_out_error_fbp,status,finished,verified,seen,params,seconds

measured/%.csv: $(real)/$$(*D)/scans.h5 $$(if $$(filter $$(*F),$(to_train)),$(real)/$$*.model.h5)
	$(CTKIT) reconstruct $< --solver $(*F) $(addprefix --model ,$(word 2,$^)) \
		--budget $(word 2,$(scanner_$(*D)))s $(ON_ONE_CORE) -o $(real)/$*.h5
	$(call keep_scores,$(SCORE_HELD_OUT) --scans $<,$(real)/$*.h5)
