# The study helsinki, and one long training of limited-arc. The Makefile includes this.

challenge := $(abspath $(WORK))/helsinki
long := $(abspath $(WORK))/helsinki-long
helsinki_study = $(MAKE) -C ../studies/helsinki DEVICE=cpu \
	DATA='$(or $(HELSINKI),$(error give HELSINKI=FOLDER with the files of the challenge))'
challengers := fbp tv-iterative generalist itnet learned-primal-dual limited-arc limited-arc-long
scores_on = $(call missing,%,$(challengers:%=helsinki/scores/$1/%.csv))

.PHONY: helsinki-validation helsinki
helsinki-validation: $(call scores_on,simulated) $(call scores_on,teaching)
helsinki: helsinki-validation $(call scores_on,test) $(call missing,%,helsinki/images)

$(long)/models/limited-arc.h5:
	$(helsinki_study) OUT=$(long) SCALE=paper SOLVERS=limited-arc THREADS=1 TRAIN=110m \
		SET_limited-arc='--config $(CURDIR)/helsinki/long.toml' $@

# The stems are BOARD/SOLVER.
truth_simulated := --scans $(challenge)/data/simulated
truth_teaching := --truth $(challenge)/data/teaching-truth
truth_test := --truth $(challenge)/data/test-truth
made_for = $(challenge)/data/$1 $(lastword $(truth_$1))
SEGMENT = $(CTKIT) score --segment otsu --strict --no-residual --threads 1 --format csv \
	--columns solver,case,group,mcc,dice,status,finished,seen,params,seconds
keep_segmented = mkdir -p $(@D) && $(SEGMENT) $(truth_$(*D)) $(challenge)/recon/$* > $(challenge)/$(*D)-$(@F) && \
	mv $(challenge)/$(*D)-$(@F) $@

.SECONDARY: $(long)/models/limited-arc.h5
$(foreach board,simulated teaching test,helsinki/scores/$(board)/limited-arc-long.csv): \
		helsinki/scores/%.csv: | $(long)/models/limited-arc.h5
	$(helsinki_study) OUT=$(challenge) $(call made_for,$(*D))
	$(CTKIT) reconstruct $(challenge)/data/$(*D) --model $| --name $(*F) --device cpu --threads 1 \
		-o $(challenge)/recon/$*/
	$(keep_segmented)

helsinki/scores/%.csv:
	$(helsinki_study) OUT=$(challenge) $(call made_for,$(*D)) $(challenge)/recon/$*
	$(keep_segmented)

helsinki/images: | helsinki/scores/test/limited-arc-long.csv
	rm -rf $(challenge)/pictures
	$(SEGMENT) $(truth_test) $(challenge)/recon/test/limited-arc-long --segmentations $(challenge)/pictures > /dev/null
	cd $(challenge)/pictures/limited-arc-long && for file in *.png; do \
		name=$${file#htc2022_}; mv $$file $${name%_limited.png}.png || exit; done
	mv $(challenge)/pictures/limited-arc-long $@
