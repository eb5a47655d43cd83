PYTHON ?= python3
CONTAINER_TOOL ?= docker
IMAGE ?= ray-reaper:dev
BIN := .venv/bin
INSTALLER := .venv/.installer
SANDBOX := .venv/.sandbox
INSTALLED := .venv/.installed
# Putting pip in .venv takes as long as installing the demo, so the interpreter's own serves if it has one.
PIP := $(shell $(PYTHON) -c 'import pip' 2>/dev/null && echo $(PYTHON) || echo $(BIN)/python) -m pip
# uv does not read pip's settings, so it is told of a mirror that they name.
WITH_MIRROR := UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$${PIP_INDEX_URL:-$$($(PIP) config get global.index-url 2>/dev/null)}}"
UV := $(WITH_MIRROR) $(BIN)/uv
LOCK := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --no-deps --build-constraint requirements/build.txt --editable .
# Many container images set this. uv compiles nothing, so every process would compile Google's clients again.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help setup demo test quick lowest launchers test-google terraform pod lint format generate image bench soak mutate fuzz lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: $(INSTALLED) ## Make .venv with the pinned dependencies

# pip installs only uv, which downloads the rest side by side and leaves byte-compiling to the first import.
$(INSTALLER): requirements/installer.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "ray-reaper needs Python 3.11 or later: try make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv --without-pip .venv
	@$(PYTHON) -c 'import pip' 2>/dev/null || $(BIN)/python -m ensurepip --default-pip >/dev/null
	$(PIP) --python $(BIN)/python install --quiet --no-deps --requirement $<
	@touch $@

$(SANDBOX): requirements/demo.txt $(INSTALLER)
	@echo "Installing $<"
	@$(INSTALL) --requirement $<
	@touch $@

$(INSTALLED): requirements/dev.txt $(INSTALLER)
	@echo "Installing $<"
	@$(INSTALL) --requirement $<
	@# The packaging tests install with pip, as users do.
	@test -x $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip >/dev/null
	@touch $@

demo: $(SANDBOX) ## Watch the operator reap a local fleet
	$(BIN)/ray-reaper demo

# More workers than two cores, since many tests wait for servers. Each has its own, and takes whole files.
test: setup ## Run the tests; ARGS="tests/core -k hold" picks some
	$(BIN)/pytest --numprocesses=$(or $(WORKERS),4) --dist=loadfile --no-loadscope-reorder $(ARGS)

quick: setup ## Run the tests that need no server
	$(BIN)/pytest --numprocesses=$(or $(WORKERS),3) --dist=worksteal --quick $(ARGS)

lowest: setup ## Install the lowest versions that the package allows, and run it on them (needs Python 3.11)
	@$(WITH_MIRROR) $(BIN)/pytest tests/installs --installs -k lowest

launchers: setup ## Run beside each launcher's pins, and the owner's page in the real ones (needs Python 3.11)
	@$(WITH_MIRROR) $(BIN)/pytest tests/installs --installs -k 'not lowest' $(ARGS)

# Only from the command line: a PROJECT that happens to be exported must not start a cluster that is billed.
typed = $(if $(filter command line,$(origin $1)),$($1))
test-google: setup ## Check what we assume of Google, on one small cluster that is billed; PROJECT=... says where
	@$(BIN)/python -m tests.google --project='$(call typed,PROJECT)' --region='$(call typed,REGION)' \
		--reader='$(call typed,READER)' --api-off='$(call typed,API_OFF)' $(if $(filter 1,$(call typed,YES)),--yes)

terraform: setup ## Validate and test the Terraform module, with OpenTofu and a mocked Google
	$(BIN)/pytest tests/terraform $(ARGS)

# -B, so that root leaves no files in the clone.
pod: setup ## Build the image, and run the chart under a real kubelet (needs root); ARGS="-k upgrade" picks some
	@$(WITH_MIRROR) $(BIN)/python -B -m tests.pod $(ARGS)

soak: setup ## Run the safety simulation for 100,000 sweeps, then with each planted bug
	$(BIN)/python -m tests.simulation.soak $(ARGS)

lint: setup ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

generate: setup ## Rewrite the CRD, the field reference and manifests/ from their sources
	$(BIN)/python -m tools.generate

mutate: setup ## Check that the tests notice a broken rule; ARGS=core/rules picks a module
	$(BIN)/python -m tools.mutate $(ARGS)

fuzz: setup ## Feed the parsers damaged input for a few minutes
	$(BIN)/pytest tests/api/test_fuzz.py --hypothesis-profile=fuzz

image: ## Build the image, and check it from inside; IMAGE=... names it
	$(CONTAINER_TOOL) build $(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE)) --tag $(IMAGE) .
	$(CONTAINER_TOOL) run --rm --interactive --read-only --cap-drop=ALL --network=none \
		--entrypoint=python $(IMAGE) - < tools/inside_image.py

bench: setup ## Measure speed and memory against their targets; ARGS="plan reap" picks some
	$(BIN)/python -m benchmarks $(ARGS)

lock: $(INSTALLER) ## Pin the dependencies again; ARGS="--upgrade-package click" moves a pin
	@$(LOCK) $(ARGS) --group installer --output-file requirements/installer.txt
	@$(LOCK) $(ARGS) --group build --output-file requirements/build.txt
	@$(LOCK) $(ARGS) --extra sandbox --group dev pyproject.toml --output-file requirements/dev.txt
	@$(LOCK) --constraint requirements/dev.txt --extra sandbox pyproject.toml --output-file requirements/demo.txt
	@$(LOCK) --constraint requirements/dev.txt --extra operator pyproject.toml --output-file requirements/runtime.txt
	@sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml \
		| $(LOCK) - --output-file requirements/lowest.txt
