# The chores. How things are compiled is in mk/build.mk.

comma := ,
BUILD ?= build$(if $(SANITIZE),/sanitize-$(subst $(comma),-,$(SANITIZE)))
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 60

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all help test unit soak sanitize fuzz demo bench bench-quick bench-ycsb
.PHONY: test-ceph bench-ceph test-vm install uninstall deb lint format clean

-include mk/spdk.mk
include mk/build.mk

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
VERSION = $(shell sed -n 's/.* k[A-Za-z]*Version = \([0-9]*\);/\1/p' evfs/base/version.h | paste -sd.)
INSTALLER = BUILD='$(BUILD)' VERSION=$(VERSION) DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' \
  LIBDIR='$(LIBDIR)' scripts/install.sh

# Chores that install packages build in a second make, which sees what the first installed.
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

all: $(PRODUCT) ## Build the evfs command and the libraries; installs nothing
	@$(foreach name,$(filter-out $(BUILT_ADAPTERS),$(ADAPTERS)), \
	  echo "Left out $(adapter_$(name)). $$(scripts/packages.sh check $(name) 2>&1)";)
	@$(if $(HAVE_RBD),,echo "Left out rbd: devices. $$(scripts/packages.sh check rbd 2>&1)")
	@echo "Built $(notdir $(PRODUCT)) in $(BUILD), with drivers: $(DRIVERS)"

help: ## Show this list
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 18
	@echo
	@echo "BUILD=DIR         where to build (build)"
	@echo "SPDK_DIR=DIR      a built SPDK, or 'none' for the builtin driver alone"
	@echo "PREFIX=DIR        where to install ($(PREFIX)); DESTDIR and LIBDIR work as usual"
	@echo "FILTER=PATTERN    tests to run, as for --gtest_filter"
	@echo "SANITIZE=LIST     'address,undefined' or 'thread'; runs the engine's tests only"
	@echo "TEST_SEED=N       where random tests start (1)"
	@echo "TEST_POLLERS=N    pollers of the engines that real programs run on (1)"
	@echo "FUZZ=NAME         one target of tests/fuzz, to run for FUZZ_SECONDS ($(FUZZ_SECONDS))"
	@echo "BENCH_ARGS=FLAGS  flags for the benchmark; try --help"
	@echo "JOBS=N            compilers to run at once ($(JOBS))"
	@echo "V=1               show commands"

install: all ## Build, and install under PREFIX
	@$(INSTALLER) install

uninstall: ## Remove what install put under PREFIX
	@$(INSTALLER) uninstall

deb: all ## Build a Debian package, in the build folder
	@scripts/packages.sh check deb
	@scripts/deb.sh $(BUILD) $(VERSION)

test: ## Install missing packages, build, and run every test
	@scripts/packages.sh install build test
	@$(MAKE) $(PARALLEL) $(if $(SANITIZE),$(UNIT_TESTS),all tests)
	@scripts/run-tests.sh '$(or $(FILTER),*)' $(UNIT_TESTS) \
	  $(if $(SANITIZE),,$(E2E_TESTS) $(ADAPTER_TESTS))

unit: $(CHOSEN_TESTS) ## Run UNIT=FILES alone, linked with WITH=FOLDERS or all the engine
	@scripts/run-tests.sh '$(or $(FILTER),*)' $<

test-vm: ## Install missing packages, and test PCIe NVMe and DAX under QEMU; needs SPDK
	$(if $(HAVE_SPDK),,$(error this needs SPDK; set SPDK_DIR to a built one))
	@scripts/packages.sh install build vm
	@$(MAKE) $(PARALLEL) $(BUILD)/evfs $(BUILD)/libevfs.so
	@tests/vm/run.sh $(BUILD)

test-ceph bench-ceph: %-ceph:
	@scripts/packages.sh install build test ceph
	@$(MAKE) $(PARALLEL) all
	@for driver in $(DRIVERS); do tests/ceph/$*.sh $(BUILD) $$driver || exit; done
test-ceph: ## Install missing packages, and test rbd: devices on a Ceph cluster on loopback
bench-ceph: ## Measure on such a cluster, beside rbd bench

soak: ## Run every test with the random ones at full length; takes hours
	@TEST_EFFORT=20 TEST_TIMEOUT=14400 $(MAKE) test

# Runs the unit tests $2 under the sanitizers $1, then the tests $3 of programs on such an engine.
define sanitized
TEST_TIMEOUT=1800 $(MAKE) test SANITIZE=$1 BUILD=$(call sanitized_build,$1) FILTER='$2'
@$(MAKE) $(PARALLEL) SANITIZE=$1 BUILD=$(call sanitized_build,$1) \
  $(addprefix $(call sanitized_build,$1)/,evfs libevfs.so)
@TEST_PRODUCT=$(abspath $(call sanitized_build,$1)) scripts/run-tests.sh '$3' $(E2E_TESTS)
endef
sanitized_build = $(BUILD)/sanitize-$(subst $(comma),-,$1)

# The simulation has one thread, so TSan would only make it slow. ASan has its own allocator, so
# the test of the engine's memory says nothing there.
sanitize: ## Test the engine, alone and under real programs, with ASan and UBSan, then TSan
	@scripts/packages.sh install build test
	@$(MAKE) $(PARALLEL) $(E2E_TESTS) $(PROGRAMS)
	@+$(call sanitized,address$(comma)undefined,*,ModelTest.*:ScenarioTest.*:KillTest.*-*TheMemoryThatItUsed*)
	@+$(call sanitized,thread,MessagesTest.*:*ReactorsDeathTest.*,ModelTest.*Several*:PollersTest.*:AnyDeviceTest.*)

# libstdc++ 12 uses a function that it marks as deprecated, and clang blames the caller.
fuzz: ## Install missing packages, and run each libFuzzer target
	@scripts/packages.sh install build test fuzz
	@$(MAKE) $(PARALLEL) run-fuzzers BUILD=$(BUILD)/fuzz SPDK_DIR=none \
	  CXX='clang++-19 -Wno-deprecated-declarations' \
	  SANITIZE=fuzzer-no-link,address,undefined

demo: ## Install missing packages, build, and run fio on EvFS and on the kernel
	@scripts/packages.sh install build demo
	@$(MAKE) $(PARALLEL) all
	@scripts/demo.sh $(BUILD)

bench: ## Install missing packages, and measure EvFS against the kernel's file systems
	@scripts/packages.sh install build rocksdb leveldb test bench
	@$(MAKE) $(PARALLEL) all $(BENCH) $(YCSB) $(BUILD)/tests/programs/many_files \
	  $(BUILD)/tests/programs/leveldb_fill $(BUILD)/tests/programs/age $(FOREIGN_BENCH)
	@$(BENCH) $(BENCH_ARGS)

bench-quick: ## The same in three rounds, without the slow cases
	@$(MAKE) bench BENCH_ARGS='--quick $(BENCH_ARGS)'

bench-ycsb: ## Measure RocksDB and LevelDB on the kernel, the preload and their backends
	@scripts/packages.sh check build test
	@$(MAKE) $(PARALLEL) all $(YCSB)
	@$(YCSB) $(BENCH_ARGS)

lint: ## Check format, include direction, scripts and clang-tidy
	@scripts/packages.sh check build test lint
	@scripts/sources.sh | xargs clang-format-19 --dry-run --Werror
	@scripts/check-includes.sh
	@shellcheck .ci/run scripts/*.sh tests/*/*.sh packaging/*.bash
	@scripts/ruff.sh $(BUILD)
	@$(MAKE) tidy
	@echo "Lint passed"

format: ## Rewrite the sources in the project's style
	@scripts/sources.sh | xargs clang-format-19 -i

clean: ## Remove what was built
	rm -rf $(BUILD)
