# The usual commands. CMake does the work.
BUILD ?= build
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
FUZZ_FLAGS ?=
OPINFO_FLAGS ?=
BENCHMARKS ?=
export CMAKE_GENERATOR ?= Ninja

C_FILES = $(shell find clients core daemon deploy passes rpc runtime session taskgen tests -name '*.[ch]')

.PHONY: all everything configure demo package test opinfo fuzz fuzz-short tsan docs lint format bench clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) --target ged gectl manuals bench_pack bench_health

configure:
	cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)

needs-%:
	@deploy/install-deps.sh $*

demo: needs-build all
	@examples/demo.sh $(BUILD)/bin

package: needs-build all
	@deploy/package.sh $(BUILD)

# The tests' programs too.
everything: configure
	cmake --build $(BUILD)

test: needs-test everything
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	GED_BUILD=$(BUILD) .venv/bin/python -m pytest $(PYTEST_FLAGS)

opinfo: needs-torch all
	GED_BUILD=$(BUILD) .venv/bin/python tests/e2e/support/opinfo.py $(OPINFO_FLAGS)

# $(call variant,FOLDER,CMAKE FLAGS,TARGET) builds one target in a folder beside the usual one.
variant = cmake -S . -B $(BUILD)-$1 --log-level=WARNING $2 && cmake --build $(BUILD)-$1 --target $3
FUZZING = -DGED_FUZZ=ON -DCMAKE_C_COMPILER=clang
UNOPTIMISED = -DCMAKE_BUILD_TYPE=Debug # Which builds in a fraction of the time.

fuzz: needs-torch all
	$(call variant,fuzz,$(FUZZING),fuzzers)
	GED_BUILD=$(BUILD) .venv/bin/python tests/fuzz/run.py $(BUILD)-fuzz $(FUZZ_FLAGS)

fuzz-short: needs-fuzz
	$(call variant,fuzz-short,$(FUZZING) $(UNOPTIMISED),fuzzers)
	.venv/bin/python tests/fuzz/run.py $(BUILD)-fuzz-short --runs 500

tsan: needs-test
	$(call variant,tsan,-DGED_TSAN=ON $(UNOPTIMISED),ged cann)
	GED_BUILD=$(BUILD)-tsan .venv/bin/python -m pytest tests/tsan $(PYTEST_FLAGS)

docs: configure
	cmake --build $(BUILD) --target op_table
	$(BUILD)/bin/op_table > docs/operators.md

# clang-tidy needs the generated headers, so this builds first.
lint: needs-lint all
	@echo clang-format && clang-format --dry-run --Werror $(C_FILES)
	@echo clang-tidy && printf '%s\n' $(filter %.c,$(C_FILES)) | \
	  xargs -n 4 -P "$$(nproc)" clang-tidy -p $(BUILD) --quiet --extra-arg=-fno-caret-diagnostics
	.venv/bin/python tests/tools/check_includes.py
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/python tests/support/checkout.py
	.venv/bin/mypy

format: needs-lint
	@clang-format -i $(C_FILES)
	.venv/bin/ruff format

# Runs every benchmark, lists the misses, and fails if there is one.
bench: needs-torch all
	GED_BUILD=$(BUILD) .venv/bin/python tests/bench/run_all.py $(BENCHMARKS)

clean:
	rm -rf $(BUILD)
