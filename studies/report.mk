# The report on a study's boards. A study includes this file after solvers.mk.

$(OUT)/report.html: $(SCORES) $(QUALITY_FILE) $(call setting,notes,$(REPORTING) $(QUALITY_FILE)) $(BOARDS_STAMP)
	$(RUN) report $(if $(word 2,$(SCORES)),--compare) $(SCORES) $(QUALITY_FILE) \
		$(addprefix --scans ,$(TEST_SCANS)) $(addprefix --recon ,$(IMAGE_FOLDERS)) $(REPORTING) -o $@
