# The front door; CMake does the building. docs/guide/install.md has the options.

BUILD ?= build
PREFIX ?= /usr/local
PYTHON ?= $$(scripts/oracle_python.sh)
DEVICE ?= cpu
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=

# CMake reads this only when it makes a new build folder.
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
MAKEFLAGS += --no-print-directory

# $(call compile,ON) builds with the tests, $(call compile,OFF) without.
compile = cmake -S . -B "$(BUILD)" --log-level=WARNING -DKILN_BUILD_TESTS=$(1) $(CMAKE_FLAGS) \
	&& cmake --build "$(BUILD)" --parallel $(JOBS)
run_tests = ctest --test-dir "$(BUILD)" --parallel $(JOBS) --output-on-failure --no-tests=error

.PHONY: build demo test test-reruns conformance platforms install package reference bench clean
.NOTPARALLEL:

build:
	@$(call compile,OFF)

demo:
	@scripts/dependencies.sh build
	@$(call compile,OFF)
	"$(BUILD)/examples/mnist" --out runs/demo --overwrite

test:
	@scripts/dependencies.sh test
	@$(call compile,ON)
	$(run_tests) --label-exclude rerun
	@echo "Left for make test-reruns: the WebGPU tests again, unfused and with 8 bindings."

test-reruns:
	@scripts/dependencies.sh test
	@$(call compile,ON)
	$(run_tests) --label-regex rerun

conformance:
	@scripts/dependencies.sh test
	@$(call compile,ON)
	scripts/conformance.sh "$(BUILD)"

platforms:
	@scripts/dependencies.sh platforms
	@$(call compile,OFF)
	JOBS=$(JOBS) scripts/platforms.sh "$(BUILD)" $(PLATFORMS)

install: build
	cmake --install "$(BUILD)" --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: build
	cpack --config "$(BUILD)/CPackConfig.cmake" -B "$(BUILD)/packages"

reference:
	@mkdir -p "$(BUILD)"
	KILN_BUILD_DIR="$(BUILD)" doxygen docs/Doxyfile

bench: build
	$(PYTHON) -B bench/compare.py --kiln-bench "$(BUILD)/kiln-bench" --device $(DEVICE) $(WORKLOADS)

clean:
	if [ -f "$(BUILD)/CMakeCache.txt" ]; then cmake --build "$(BUILD)" --target clean; fi
