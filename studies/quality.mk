# QUALITY=N measures each solver's noise and detectability, on N scans of the low-contrast phantom
# with its rods and N without. They have the geometry of the test scans, and their median dose unless
# QUALITY_I0 gives another. A trained solver uses the model of the first fold and seed.
# common.mk includes this.

$(call require,QUALITY, *[0-9]* *,Give the number of repeats$(comma) such as 100)
override QUALITY := $(filter-out 0,$(QUALITY))
quality_file := $(if $(QUALITY),$(OUT)/quality.h5)
phantom := $(OUT)/quality/scans.h5

# $(call fact,FILE,NAME) is for the shell.
fact = $$($(CTKIT) info $1 --format csv | sed -n 's/^$2,//p')
seconds = $(shell echo $(call quoted,$1) | tr A-Z a-z | \
	sed 's/ms/e-3/g; s/h[a-z]*/*3600 + /g; s/m[a-z]*/*60 + /g; s/s[a-z]*/ + /g; s/$$/ + 0/')

# $(call measure_quality,TEST SCANS,FUNCTION) adds the rules, for the fold that `fold` names. FUNCTION
# gives a solver's model from its name and its run's. `tuning_of` must give its tuning.
measure_quality = $(if $(QUALITY),$(eval $(phantom_rule)) \
	$(foreach name,$(ENTRIES),$(call on_phantom,$(name),$(firstword $(call seeds,$(name))),$2)))
on_phantom = $(eval $(call on_phantom_rule,$1,$(call tuning_of,$1),$2, \
	$(if $(filter $1,$(TRAINED)),$(call $3,$1,$(call run_name,$1,$2)))))

# Each image gets the time that a test image had, or a solver that its budget stops would differ.
define phantom_rule
$(phantom): $1 $(call setting,phantom,$(QUALITY) $(QUALITY_I0) $(SOLVE) $(SEED))
	@mkdir -p $$(@D)
	$$(CTKIT) export $$< -o $$(@D)/geometry.toml
	@awk "BEGIN { print ($$(call seconds,$$(SOLVE))) * 2 * $(QUALITY) / $$(call fact,$$<,cases) }" \
		> $$(@D)/seconds
	i0=$$(or $$(call quoted_if_any,$$(QUALITY_I0)),$$(call fact,$$<,median_i0)); [ -n "$$$$i0" ] || \
		{ echo '$$< does not record its dose. Give QUALITY_I0, in photons a ray.' >&2; exit 1; }; \
	$$(CTKIT) phantom low-contrast --size $$(call fact,$$<,image_size) \
		--pixel-mm $$(call fact,$$<,pixel_mm) -o $$(@D)/phantom.h5 && \
	$$(PROJECT) $$(@D)/phantom.h5 --geometry $$(@D)/geometry.toml --oversample 2 -o $$(@D)/clean.h5 && \
	$$(RUN) simulate-noise $$(@D)/clean.h5 --i0 "$$$$i0" --repeats $(QUALITY) --seed $(SEED) -o $$@
endef
quoted_if_any = $(if $1,$(quoted))

define on_phantom_rule
$(OUT)/quality/recon/$1.h5: $(phantom) $4 $(call tuned_files,$2) $(how_solved_$1)
	$$(TRY) reconstruct $$< $(addprefix --model ,$4) $$(call method,$1,$2) --name $1 \
		--budget $(addsuffix x,$(filter-out 1,$(THREADS)))$$$$(cat $(OUT)/quality/seconds) \
		--clock $(CLOCK) $$(call machine,$3) -o $$@
endef

on_the_phantom := $(ENTRIES:%=$(OUT)/quality/recon/%.h5)
$(OUT)/quality.h5: $(on_the_phantom) $(call setting,quality,$(on_the_phantom))
	$(RUN) quality $(on_the_phantom) -o $@
