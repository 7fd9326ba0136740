# Every target sets up what it needs: see tools/setup-env.
RUN := tools/in-env
LIBRARY := build/library$(if $(RETORCH_STACK),-$(RETORCH_STACK))
INSTALLED := $(LIBRARY)/retorch/DESCRIPTION
SOURCES := DESCRIPTION NAMESPACE environment.yml $(shell find R inst -type f -not -name '*.pyc')

.PHONY: example test test-python test-r lint check docs conformance bench test-drivers test-quarto test-rstudio \
	test-pt-install test-programs test-install test-windows test-oldest test-newest install clean
.NOTPARALLEL:

example: install
	@$(RUN) Rscript inst/examples/penguins.R

# Side by side, so that no core waits. pytest's output comes last.
test: install
	@$(RUN) python -m pytest -q > build/pytest.log 2>&1 & $(RUN) Rscript tools/run-tests.R; r=$$?; \
		wait $$!; python=$$?; cat build/pytest.log; [ $$r = 0 ] && [ $$python = 0 ]

test-python:
	$(RUN) python -m pytest -q

test-r: install
	$(RUN) Rscript tools/run-tests.R

test-oldest test-newest:
	tools/$@

install: $(INSTALLED)

$(INSTALLED): $(SOURCES)
	@$(RUN) true
	@$(RUN) R CMD INSTALL --library=$(LIBRARY) . > build/install.log 2>&1 || { cat build/install.log; exit 1; }

lint: install
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) mypy --platform win32
	$(RUN) actionlint
	$(RUN) Rscript tools/lint.R

check:
	$(RUN) tools/check-package

docs:
	$(RUN) Rscript -e 'roxygen2::roxygenise(load_code = "source")'

conformance: install
	$(RUN) Rscript tools/conformance.R

bench: install
	$(RUN) Rscript bench/speed.R
	$(RUN) Rscript bench/lift.R
	$(RUN) Rscript bench/inference.R
	$(RUN) Rscript bench/tabular.R
	$(RUN) Rscript bench/memory.R
	$(RUN) Rscript bench/doctor.R
	$(RUN) Rscript bench/scaling.R
	$(RUN) Rscript bench/chunks.R

test-drivers: install
	$(RUN) tools/test-drivers

test-programs: install
	$(RUN) tools/test-programs

test-quarto: install
	$(RUN) tools/test-quarto

test-rstudio: install
	$(RUN) tools/test-rstudio

test-pt-install: install
	RETORCH_INSTALL_VERSION=$(TORCH) $(RUN) Rscript tools/run-tests.R '^install$$'

test-windows:
	$(RUN) tools/test-windows

test-install:
	$(RUN) tools/test-install

clean:
	rm -rf build
