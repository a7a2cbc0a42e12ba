# Robustness to many factors at once: a dose sweep, and a space-filling sample over anatomy,
# lesions, views, arc, dose and a scanner's faults. All scans are made on a grid twice as fine.
#
#   make -j SCALE=smoke                 five solvers, in under two minutes
#   make -j SCALE=small                 17 solvers at 96 x 96
#   make -j SCALE=paper                 every solver at 512 x 512, with 20 minutes for each training
#   make -j TRAIN_ON=nominal            train at one dose; or "doses" (the default), or "faults"
#   make failures, make retry           list the jobs that failed, or repeat them; give the same variables
#
# It ends in SCALE/report.html. Run it again to go on after a kill. common.mk has more settings.

SCALE = small
#                  size  train  val  each geometry  each dose  train  solve
settings_smoke  := 32    16     4    32             3          2s     10s
settings_small  := 96    384    12   32             9          30s    90s
settings_full   := 512   400    8    64             12         5m     20m
settings_paper  := 512   3600   200  256            48         20m    1h
SIZE = $(word 1,$(settings_$(SCALE)))
N_TRAIN = $(word 2,$(settings_$(SCALE)))
N_VAL = $(word 3,$(settings_$(SCALE)))
N_SAMPLE = $(word 4,$(settings_$(SCALE)))
N_SWEEP = $(word 5,$(settings_$(SCALE)))
TRAIN = $(word 6,$(settings_$(SCALE)))
SOLVE = $(word 7,$(settings_$(SCALE)))

# Each VIEWS-ARC is a file of the sample. The first is also that of training and of the sweep.
geometries_smoke := 36-360 18-360
geometries_small := 96-360 48-360 96-180 48-180
geometries_paper := 576-360 144-360 576-180 144-180
geometries_full := $(geometries_paper)
GEOMETRIES = $(geometries_$(SCALE))

ANATOMY = torso,breast,ellipses
LESION_HU = 20:100
LESION_MM = $(if $(filter smoke,$(SCALE)),12:20,8:20)
I0 = 3e3:3e5
NOMINAL_I0 = 3e4
SWEEP = 1e3,5e3,3e4,2e5,1e6
ELECTRONIC_NOISE = 0:10
# Flags of 'ctkit degrade', with their ranges. The scanner corrects for water and dead channels.
FAULTS = motion=0:5 detector-shift=0:0.5 angle-jitter=0:0.3 distance-error=0:0.005 \
	beam-hardening=$(if $(filter smoke,$(SCALE)),80:90,80:140) scatter=0:0.1 detector-blur=0:1.5 \
	gain-error=0:0.01 dead-channels=0:3
TRAIN_ON = doses

# These span the axes of physics and prior, and every family that needs no download.
ifeq ($(SCALE),small)
SOLVERS = fbp sirt tv-iterative manhart-pwls-tv manduca-bilateral dd-bilateral-n2i fbpconvnet \
	dd-supervised itnet-v2 fastdiff-wdm-wav-con param-efficient robust-compact faithful-compact \
	pwls-qggmrf wu-2015 naf generalist
endif

TITLE := Robustness to many factors

include $(firstword $(wildcard common.mk ../common.mk))
$(if $(filter-out 0,$(QUALITY)),$(error this study takes no QUALITY. Use the study compare))
$(if $(FOLDS),$(error this study tests on phantoms of their own, so it has no FOLDS. Use SEEDS))

trained_nominal := at $(NOMINAL_I0) photons a ray, and without faults
trained_doses := at $(subst :, to ,$(I0)) photons a ray, and without faults
trained_faults := with the doses and faults of the sample
ifndef trained_$(TRAIN_ON)
$(error TRAIN_ON is '$(TRAIN_ON)'. Choose nominal, doses or faults)
endif

# A set of scans is "training", "sweep", or a geometry of the sample. For the set $1:
SETS := sweep $(GEOMETRIES)
geometry = $(subst -, ,$(or $(filter $1,$(GEOMETRIES)),$(firstword $(GEOMETRIES))))
views = $(word 1,$(geometry))
arc = $(word 2,$(geometry))
is_faulty = $(filter $1,$(GEOMETRIES) $(if $(filter faults,$(TRAIN_ON)),training))
faults = $(if $(is_faulty),$(FAULTS))
planned = $(foreach name,$(foreach fault,$(faults),$(firstword $(subst =, ,$(fault)))), \
	--$(name) @planned/$(subst -,_,$(name)))
degrading = --arc $(arc) --views $(views) $(planned) \
	$(if $(filter beam-hardening=%,$(faults)),--water-correction) \
	$(if $(filter dead-channels=%,$(faults)),--mend-dead)
diseased = lesion_hu=$(LESION_HU) lesion_mm=$(LESION_MM) \
	i0=$(if $(filter training-nominal,$1-$(TRAIN_ON)),$(NOMINAL_I0),$(I0))
factors = anatomy=$(ANATOMY) views=$(views) arc=$(arc) $(faults) \
	$(if $(is_faulty),electronic_noise=$(ELECTRONIC_NOISE)) $(if $(filter-out sweep,$1),$(diseased))
cases_training = $$(($(N_TRAIN) + $(N_VAL)))
cases_sweep = $(N_SWEEP) --sweep i0=$(SWEEP)
designing = -n $(or $(cases_$1),$(N_SAMPLE)) $(addprefix --factor ,$(factors)) --size $(SIZE) \
	--name $1 --seed $(SEED)

data = $(patsubst %,$(OUT)/data/$1/%.h5,$2)
all_data = $(call data,$1,training $(SETS))

all: $(OUT)/report.html
	@cat $(OUT)/summary.txt
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"

$(call all_data,planned): $(call data,planned,%): $$(call setting,design-$$*,$$(call designing,$$*))
	$(RUN) study design $(call designing,$*) -o $@

$(call data,diseased,training $(GEOMETRIES)): $(call data,diseased,%): $(call data,planned,%)
	$(RUN) insert-lesions $< --count 2 --contrast @planned/lesion_hu \
		--diameter @planned/lesion_mm --seed $(SEED) -o $@

# The sweep has no lesions, so that its phantoms are the very same at every dose.
$(call all_data,clean): $(call data,clean,%): \
		$(OUT)/data/$$(if $$(filter sweep,$$*),planned,diseased)/%.h5
	$(PROJECT) $< --geometry mayo --oversample 2 -o $@

$(call all_data,degraded): $(call data,degraded,%): $(call data,clean,%)
	$(RUN) degrade $< $(strip $(call degrading,$*)) --seed $(SEED) -o $@

$(call all_data,scans): $(call data,scans,%): $(call data,degraded,%)
	$(RUN) simulate-noise $< --i0 @planned/i0 --seed $(SEED) \
		$(if $(call is_faulty,$*),--electronic-noise @planned/electronic_noise) -o $@

$(OUT)/data/train.h5 $(OUT)/data/val.h5: $(call setting,split,$(N_TRAIN) $(N_VAL))
%/train.h5 %/val.h5: %/scans/training.h5
	$(RUN) split $< --train $(N_TRAIN) --val $(N_VAL) --test 0 --seed $(SEED) -o $*

# The trainings and the boards. The top of solvers.mk explains these variables.
training.main.train = $(OUT)/data/train.h5
training.main.val = $(OUT)/data/val.h5
BOARDS := $(SETS)
board.test = $(OUT)/data/scans/{board}.h5
# One model meets every geometry, as the views are a factor too.
WITH_MODEL := --any-geometry

include $(here)solvers.mk

comma := ,
NOTES += --note 'Each model was trained on $(N_TRAIN) phantoms \
	($(subst $(comma),$(comma) ,$(ANATOMY))) with lesions: $(call views,training) views over \
	$(call arc,training) degrees, $(trained_$(TRAIN_ON)). The same model meets every condition, \
	and the other solvers keep one setting throughout.'
NOTES += --note 'The images have $(SIZE) x $(SIZE) pixels, and were scanned on a grid twice as \
	fine. The sweep has the views of training, and neither lesions nor faults.'

$(OUT)/report.html: $(SCORES) $(call setting,notes,$(DESCRIBING) $(GEOMETRIES))
	$(RUN) robustness $(GEOMETRIES:%=$(OUT)/scores/%.h5) --sweep $(OUT)/scores/sweep.h5 \
		$(DESCRIBING) -o $@ > $(OUT)/summary.txt
