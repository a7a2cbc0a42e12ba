# Three boards from $(OUT)/data/all.h5, which the including study makes, divided as SPLIT says:
#   noiseless   tuned, trained and tested without noise
#   noisy       the same models, tested at I0 photons a ray
#   retrained   trained again with the same settings, and tested, at I0
# RETUNE=yes adds a fourth. With RETUNE='NAME...', the other solvers enter it as they are retrained.
#   retuned     tuned again, trained and tested at I0

# These are made for one set of weights. Each is tuned and trained once, for the same time as the
# others, on the noiseless and the noisy scans together, and that model enters all boards.
$(call default,MIXED,robust-compact faithful-compact)

data := $(OUT)/data/{fold}

$(split_files): $(call setting,split,$(splitting))
$(split_parts): %/all.h5
	$(FORGET_FOLDS)
	$(RUN) split $< $(splitting) -o $*

$(call in_folds,$(data)/noisy-train.h5 $(data)/noisy-val.h5 $(data)/noisy-test.h5): \
		$$(@D)/$$(subst noisy-,,$$(@F)) $(call setting,noise,$(I0) $(SEED))
	$(RUN) simulate-noise $< --i0 $(I0) --seed $(SEED) -o $@

# The trainings and the boards. The top of solvers.mk explains these variables.
training.noiseless.train = $(data)/train.h5
training.noiseless.val = $(data)/val.h5
training.noisy.train = $(data)/noisy-train.h5
training.noisy.val = $(data)/noisy-val.h5
training.noisy.tuning = noiseless
training.mixed.train = $(data)/train.h5 $(data)/noisy-train.h5
training.mixed.val = $(data)/val.h5 $(data)/noisy-val.h5
training.mixed.solvers = $(MIXED)

BOARDS := noiseless noisy retrained
board.noiseless.test = $(data)/test.h5
board.noiseless.trainings = mixed noiseless
board.noisy.test = $(data)/noisy-test.h5
board.noisy.trainings = mixed noiseless
board.retrained.test = $(data)/noisy-test.h5
board.retrained.trainings = mixed noisy
QUALITY_BOARD := retrained

ifneq ($(filter-out no,$(RETUNE)),)
$(if $(filter-out 0,$(TUNE))$(TUNED),,$(error RETUNE is '$(RETUNE)'. Give TUNE or TUNED too))
training.retuned.train = $(data)/noisy-train.h5
training.retuned.val = $(data)/noisy-val.h5
training.retuned.solvers = $(patsubst yes,all,$(RETUNE))
BOARDS += retuned
board.retuned.test = $(data)/noisy-test.h5
board.retuned.trainings = mixed retuned noisy
board.retuned.solvers = $(filter-out $(MIXED),$(training.retuned.solvers)) all
endif

include $(here)solvers.mk

mixed := $(filter $(MIXED),$(TRAINED))
mixed_note := --note 'Trained once, on noiseless and noisy scans together: $(mixed).'
NOTES += --note 'The noisy boards have $(I0) photons a ray.'
NOTES += $(if $(mixed),$(mixed_note))

include $(here)report.mk

# A comparison needs a ranked solver on the first board, and says so if there is none.
apart := $(filter $(SET_APART),$(ENTRIES))
$(OUT)/boards.txt: $(SCORES) $(BOARDS_STAMP)
	@{ for board in $(SCORES); do echo "$$board" && $(CTKIT) rank $$board $(BY_METRIC) && echo || exit; done && \
	$(CTKIT) rank --compare $(SCORES) $(BY_METRIC); $(if $(apart),echo; echo 'Without $(apart)'; \
	$(CTKIT) rank --compare $(SCORES) $(BY_METRIC) $(addprefix --exclude ,$(apart));) true; } > $@.partial && mv $@.partial $@

all: $(OUT)/report.html $(OUT)/boards.txt
	@cat $(OUT)/boards.txt
	@$(CTKIT) study failures $(OUT)
	@echo "The report is $(OUT)/report.html"
