# What is built, from which files, with which flags. Files are found by wildcard.

CXXFLAGS ?= -O2 -g1
Q := $(if $(V),,@)
DRIVERS := $(if $(HAVE_SPDK),spdk )builtin

COMMON_CXXFLAGS := -std=c++20 -I. -Wall -Wextra -Werror -pthread
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
  -fno-omit-frame-pointer)
# TSan cannot see fences. Ours order only what other processes read, which it cannot see either.
SANITIZE_FLAGS += $(if $(filter thread,$(SANITIZE)),-Wno-tsan)

ENGINE_CXXFLAGS = $(COMMON_CXXFLAGS) $(CXXFLAGS) $(SANITIZE_FLAGS)
ENGINE_LDFLAGS = -pthread $(SANITIZE_FLAGS) $(LDFLAGS)
ENGINE_LIBS = $(if $(HAVE_SPDK),$(SPDK_LIBS)) -luring -lpmem -lisal -lfmt
GTEST_LIBS := -lgmock -lgtest_main -lgtest

# The library loads into other people's programs, so it brings no C++ runtime with it.
PRELOAD_CXXFLAGS := -fPIC -fno-exceptions -fno-rtti -fvisibility=hidden \
  -ftls-model=initial-exec -flto
PRELOAD_LDFLAGS := -shared -static-libstdc++ -static-libgcc -Wl,-z,now \
  -Wl,--version-script=evfs/posix/exports.map
PRELOAD_LIBS := -lZydis
-include mk/preload.mk

# Sources

spdk_named = $(foreach file,$1,$(if $(findstring spdk,$(notdir $(file))),$(file)))
HAVE_RBD := $(shell scripts/packages.sh select rbd)
buildable = $(filter-out $(if $(HAVE_SPDK),,$(call spdk_named,$1)) \
  $(if $(HAVE_RBD),,evfs/bdev/rbd_%),$1)
sources_in = $(call buildable,$(sort $(wildcard $(1:=/*.cc) $(1:=/*/*.cc))))
objects = $(patsubst %,$(BUILD)/obj/%.o,$1)

ENGINE_SOURCES := $(call sources_in,$(addprefix evfs/,base shm bdev blob cache fs engine))
STARTER_SOURCE := evfs/cli/exec/main.cc
CLI_SOURCES := $(filter-out $(STARTER_SOURCE),$(call sources_in,evfs/cli))
PRELOAD_DIRS := evfs/posix evfs/client evfs/shm
PRELOAD_SOURCES := $(filter-out evfs/client/api/%,$(call sources_in,$(PRELOAD_DIRS))) \
  $(wildcard $(PRELOAD_DIRS:=/*.S)) evfs/base/ini.cc evfs/base/settings_file.cc
PRELOAD_OBJECTS := $(PRELOAD_SOURCES:%=$(BUILD)/pic/%.o)
UNIT_SOURCES := $(call sources_in,tests/unit tests/sim)
SUPPORT_SOURCES := $(call sources_in,tests/support)
E2E_SOURCES := $(or $(E2E),$(call sources_in,tests/e2e)) $(SUPPORT_SOURCES)
BENCH_SUPPORT := tests/support/process.cc tests/support/sandbox.cc
BENCH_SOURCES := $(filter-out bench/ycsb/%,$(call sources_in,bench)) $(BENCH_SUPPORT)
PROGRAM_SOURCES := $(call sources_in,tests/programs)
PROGRAM_NAMES := $(sort $(foreach file,$(PROGRAM_SOURCES), \
  $(basename $(word 3,$(subst /, ,$(file))))))
FUZZ_SOURCES := $(wildcard tests/fuzz/$(or $(FUZZ),*).cc)
CHOSEN_SOURCES := $(sort $(UNIT) $(if $(WITH), \
  $(call sources_in,evfs/base $(filter-out %.cc,$(WITH))) $(filter %.cc,$(WITH)), \
  $(ENGINE_SOURCES) $(call sources_in,tests/sim)))

# Products

PRODUCT := $(BUILD)/evfs $(BUILD)/libevfs.so $(BUILD)/evfs-exec
ENGINE_ARCHIVE := $(BUILD)/obj/engine.a
UNIT_TESTS := $(BUILD)/tests/unit_tests
E2E_TESTS := $(BUILD)/tests/e2e_tests
CHOSEN_TESTS := $(BUILD)/tests/chosen_tests
CHOSEN_ARCHIVE := $(BUILD)/obj/chosen.a
PROGRAMS := $(PROGRAM_NAMES:%=$(BUILD)/tests/programs/%)
BENCH := $(BUILD)/evfs-bench
FUZZERS := $(FUZZ_SOURCES:tests/fuzz/%.cc=$(BUILD)/%)

.PHONY: tests packages FORCE
tests: $(UNIT_TESTS) $(E2E_TESTS) $(PROGRAMS) $(BENCH)

packages:
	@scripts/packages.sh check build

# $(BUILD)/stamps/NAME holds the text of stamp_NAME and is rewritten only when that changes, so what
# depends on it is rebuilt when a flag changes or a source file goes away.
stamp = $(BUILD)/stamps/$1
stamp_engine = $(CXX) $(ENGINE_CXXFLAGS)
stamp_preload = $(CXX) $(COMMON_CXXFLAGS) $(CXXFLAGS) $(PRELOAD_CXXFLAGS)
stamp_rbd = $(HAVE_RBD)
stamp_spdk = $(HAVE_SPDK) $(SPDK_CFLAGS)
stamp_link = $(ENGINE_LDFLAGS) $(ENGINE_LIBS) $(PRELOAD_LDFLAGS) $(PRELOAD_LIBS) $(ENGINE_SOURCES) \
  $(CLI_SOURCES) $(PRELOAD_SOURCES) $(UNIT_SOURCES) $(E2E_SOURCES) $(BENCH_SOURCES) \
  $(PROGRAM_SOURCES) $(API_SOURCES) $(ADAPTER_SOURCES) $(ADAPTER_TEST_SOURCES) $(YCSB_SOURCES)
stamp_chosen = $(CHOSEN_SOURCES)

$(foreach name,engine preload rbd spdk link chosen,$(call stamp,$(name))): $(call stamp,%): FORCE | packages
	@mkdir -p $(@D)
	@echo '$(subst ','\'',$(strip $(stamp_$*)))' > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

# Compiling

SPDK_SOURCES := $(call spdk_named,$(ENGINE_SOURCES) $(UNIT_SOURCES))
SPDK_AWARE_SOURCES := evfs/bdev/open_device.cc evfs/blob/drivers.cc $(UNIT_SOURCES) \
  $(SUPPORT_SOURCES)
$(call objects,$(SPDK_SOURCES) $(SPDK_AWARE_SOURCES)): $(call stamp,spdk)

$(call objects,evfs/bdev/open_device.cc): $(call stamp,rbd)

# Flags that the source file $1 needs beyond those of its kind.
file_flags = $(if $(filter $1,$(SPDK_SOURCES)),$(SPDK_CFLAGS)) \
  $(if $(and $(HAVE_SPDK),$(filter $1,$(SPDK_AWARE_SOURCES))),-DEVFS_HAVE_SPDK) \
  $(if $(and $(HAVE_RBD),$(filter evfs/bdev/open_device.cc,$1)),-DEVFS_HAVE_RBD) \
  $(if $(filter tests/% bench/fio_cases.cc,$1),-DEVFS_SOURCE_DIR='"$(CURDIR)"')

# These mostly wait for other code, so optimising them would only slow the build.
$(call objects,$(CLI_SOURCES) $(E2E_SOURCES) $(filter tests/unit/%,$(UNIT_SOURCES)) \
  $(filter-out %/leveldb_fill.cc,$(PROGRAM_SOURCES)) \
  $(patsubst %,bench/%.cc,main place plot report fio_cases database_cases poller_cases)): private OPTIMISE := -O0

$(BUILD)/obj/%.o: % $(call stamp,engine)
	@mkdir -p $(@D)
	@echo "CXX $<"
	$(Q)$(CXX) $(ENGINE_CXXFLAGS) $(OPTIMISE) $(EXTRA_FLAGS) $(call file_flags,$<) -MMD -MP -c $< -o $@

$(BUILD)/pic/%.o: % $(call stamp,preload)
	@mkdir -p $(@D)
	@echo "CXX $< (library)"
	$(Q)$(stamp_preload) -MMD -MP -c $< -o $@

-include $(shell find $(BUILD)/obj $(BUILD)/pic -name '*.d' 2>/dev/null)

# Linking

define link
@mkdir -p $(@D)
@echo "LINK $@"
$(Q)$(CXX) $(ENGINE_LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) $1 -o $@
endef

$(ENGINE_ARCHIVE): $(call objects,$(ENGINE_SOURCES)) $(call stamp,link)
$(CHOSEN_ARCHIVE): $(call objects,$(filter-out $(UNIT),$(CHOSEN_SOURCES))) $(call stamp,chosen)
$(ENGINE_ARCHIVE) $(CHOSEN_ARCHIVE):
	@rm -f $@
	$(Q)$(AR) qcs $@ $(filter %.o,$^)

# The linker keeps the first copy of an inline function, which must not be an unoptimised one.
$(BUILD)/evfs: $(call objects,$(ENGINE_SOURCES) $(CLI_SOURCES)) $(call stamp,link)
	$(call link,$(ENGINE_LIBS))

$(BUILD)/libevfs.so: $(PRELOAD_OBJECTS) evfs/posix/exports.map $(call stamp,link)
	@echo "LINK $@"
	$(Q)$(stamp_preload) $(PRELOAD_LDFLAGS) $(LDFLAGS) $(PRELOAD_OBJECTS) $(PRELOAD_LIBS) -o $@

# It must leave the addresses of static programs free, and load no library that it does not need.
$(BUILD)/evfs-exec: $(BUILD)/pic/$(STARTER_SOURCE).o
	@echo "LINK $@"
	$(Q)$(stamp_preload) -pie -Wl,--as-needed $(LDFLAGS) $< -o $@
$(BUILD)/libevfs.so: | $(BUILD)/evfs-exec

$(UNIT_TESTS): $(call objects,$(UNIT_SOURCES)) $(ENGINE_ARCHIVE)
	$(call link,$(GTEST_LIBS) $(ENGINE_LIBS))

$(CHOSEN_TESTS): $(call objects,$(UNIT)) $(CHOSEN_ARCHIVE) $(call stamp,link)
	$(if $(UNIT),,$(error name the tests to run: make unit UNIT=tests/unit/NAME_test.cc))
	$(call link,$(GTEST_LIBS) $(ENGINE_LIBS))

$(E2E_TESTS): $(call objects,$(E2E_SOURCES)) $(call stamp,link)
	$(call link,$(GTEST_LIBS) -lfmt)

$(BENCH): $(call objects,$(BENCH_SOURCES)) $(call stamp,link)
	$(call link,-llmdb -lsqlite3 -luring -lfmt)

# Only in the second make that `make fuzz` starts, which uses clang.
.PHONY: run-fuzzers
run-fuzzers: $(FUZZERS)
	$(if $^,,$(error there is no tests/fuzz/$(FUZZ).cc))
	@scripts/fuzz.sh $(FUZZ_SECONDS) $^

$(FUZZERS): $(BUILD)/%: $(call objects,tests/fuzz/%.cc) $(CHOSEN_ARCHIVE)
	$(call link,-fsanitize=fuzzer -lgtest $(ENGINE_LIBS))

# A test program NAME links with libs_NAME too.
libs_leveldb_check := -lleveldb
libs_leveldb_fill := -lleveldb
libs_lmdb_writer := -llmdb
libs_scenarios := -luring

$(foreach name,$(PROGRAM_NAMES),$(eval $(BUILD)/tests/programs/$(name): $(call objects, \
  $(filter tests/programs/$(name).cc tests/programs/$(name)/%,$(PROGRAM_SOURCES)))))
$(PROGRAMS): $(call stamp,link)
	$(call link,$(libs_$(@F)) -lfmt)

# The scenarios once more, as a static program.
tests: $(BUILD)/tests/programs/static_scenarios
$(BUILD)/tests/programs/static_scenarios: $(call stamp,link) \
  $(call objects,$(filter tests/programs/scenarios/%,$(PROGRAM_SOURCES)))
	$(call link,-static $(libs_scenarios))

include mk/adapters.mk
include mk/foreign.mk

# Other people's headers are half of what a file compiles, so GCC precompiles them: one form for each
# level of optimising, of which it picks the one that fits. A wrapper such as ccache goes without.
# So does the engine, in whose optimised code GCC 12 then warns of faults that are not there.
ifeq ($(CXX),g++)
headers_standard := algorithm array atomic chrono coroutine deque filesystem fmt/core.h fstream \
  functional map memory optional random set span sstream string thread vector
headers_gtest := $(headers_standard) gmock/gmock.h gtest/gtest.h
GTEST_SOURCES := $(filter %_test.cc,$(UNIT_SOURCES) $(E2E_SOURCES) $(ADAPTER_TEST_SOURCES))

# The sources $2 start with the headers of the set $1.
define precompile
$(call objects,$2): private EXTRA_FLAGS += -include $(BUILD)/obj/$1.h
$(call objects,$2): | $(BUILD)/obj/$1.h.gch/usual $(BUILD)/obj/$1.h.gch/O0

$(BUILD)/obj/$1.h: mk/build.mk
	@mkdir -p $$@.gch
	@printf '#include <%s>\n' $(headers_$1) > $$@

$(BUILD)/obj/$1.h.gch/usual $(BUILD)/obj/$1.h.gch/O0: $(BUILD)/obj/$1.h $(call stamp,engine)
	$(Q)$(CXX) $(ENGINE_CXXFLAGS) $$(if $$(filter O0,$$(@F)),-O0) -x c++-header $$< -o $$@
endef
$(eval $(call precompile,gtest,$(GTEST_SOURCES)))
$(eval $(call precompile,standard,$(filter-out $(GTEST_SOURCES),$(sort $(CLI_SOURCES) \
  $(UNIT_SOURCES) $(E2E_SOURCES) $(BENCH_SOURCES) $(PROGRAM_SOURCES)))))
endif

# clang-tidy. tidy/FILE checks one file.

TIDY_SOURCES := $(sort $(filter %.cc,$(ENGINE_SOURCES) $(CLI_SOURCES) $(PRELOAD_SOURCES) \
  $(STARTER_SOURCE) $(UNIT_SOURCES) $(E2E_SOURCES) $(BENCH_SOURCES) $(PROGRAM_SOURCES) $(FUZZ_SOURCES) \
  $(API_SOURCES) $(ADAPTER_SOURCES) $(ADAPTER_TEST_SOURCES) $(STORE_SOURCES) $(YCSB_SOURCES)) \
  $(FOREIGN_SOURCES))

.PHONY: tidy $(TIDY_SOURCES:%=tidy/%)
tidy_flags = $(if $(filter %.c,$1),-DCODE=\"\",-std=c++20) -I. -fno-caret-diagnostics $(call file_flags,$1)

tidy: $(call stamp,link)
	$(file >$(BUILD)/tidy.txt)
	$(foreach name,$(TIDY_SOURCES),$(file >>$(BUILD)/tidy.txt,$(name) $(call tidy_flags,$(name))))
	@scripts/tidy.py $(BUILD)/tidy.txt $(JOBS)
	$(if $(HAVE_SPDK),,@echo "clang-tidy left out, for want of SPDK:" \
	  $(filter %.cc,$(call spdk_named,$(shell scripts/sources.sh))))

$(TIDY_SOURCES:%=tidy/%): tidy/%:
	@echo "TIDY $*"
	$(Q)clang-tidy-19 --quiet $* -- $(call tidy_flags,$*)
