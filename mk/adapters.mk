# The C interface, and the adapters. An adapter is built if its package is installed.

API_SOURCES := $(call sources_in,evfs/client/api)
CLIENT_OBJECTS := $(filter $(BUILD)/pic/evfs/client/% $(BUILD)/pic/evfs/shm/% \
  $(BUILD)/pic/evfs/base/%,$(PRELOAD_OBJECTS))
API_SONAME := libevfs_client.so.1
API_LIBRARY := $(BUILD)/libevfs_client.so

ADAPTERS := rocksdb leveldb fuse
adapter_rocksdb := $(BUILD)/libevfs_rocksdb.so
adapter_leveldb := $(BUILD)/libevfs_leveldb.so
adapter_fuse := $(BUILD)/evfs-fuse
ADAPTER_SOURCES := $(call sources_in,evfs/adapters)
BUILT_ADAPTERS := $(shell scripts/packages.sh select $(ADAPTERS))
PRODUCT += $(API_LIBRARY) $(foreach name,$(BUILT_ADAPTERS),$(adapter_$(name)))

# These find each other in whichever folder they are in.
SHARED_LDFLAGS := -shared -Wl,-z,defs -Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN'

$(BUILD)/$(API_SONAME): $(API_SOURCES:%=$(BUILD)/pic/%.o) $(CLIENT_OBJECTS) \
  evfs/client/api/exports.map $(call stamp,link)
	@echo "LINK $@"
	$(Q)$(stamp_preload) $(SHARED_LDFLAGS) -static-libstdc++ -static-libgcc -flto=auto \
	  -Wl,-soname,$(@F) -Wl,--version-script=$(filter %.map,$^) $(LDFLAGS) $(filter %.o,$^) -o $@

$(API_LIBRARY): $(BUILD)/$(API_SONAME)
	$(Q)ln -sf $(<F) $@

$(call objects,$(ADAPTER_SOURCES)): private EXTRA_FLAGS := -fPIC -fvisibility=hidden
# LevelDB's library has no type information for these to derive from.
$(call objects,$(call sources_in,evfs/adapters/leveldb)): private EXTRA_FLAGS += -fno-rtti

$(adapter_rocksdb): $(call objects,$(call sources_in,evfs/adapters/rocksdb))
$(adapter_leveldb): $(call objects,$(call sources_in,evfs/adapters/leveldb))
$(adapter_rocksdb) $(adapter_leveldb): $(BUILD)/libevfs_%.so: evfs/adapters/%/exports.map \
  $(call objects,evfs/adapters/database_volume.cc) $(API_LIBRARY) $(call stamp,link)
	$(call link,$(SHARED_LDFLAGS) -Wl$(comma)-soname=$(@F) \
	  -Wl$(comma)--version-script=$(filter %.map,$^) -L$(BUILD) -levfs_client -l$*)

FUSE_OBJECTS := $(call objects,$(call sources_in,evfs/adapters/fuse))
$(FUSE_OBJECTS): private EXTRA_FLAGS += -Wno-missing-field-initializers

$(adapter_fuse): $(FUSE_OBJECTS) $(filter-out %/no_runtime.cc.o,$(CLIENT_OBJECTS)) \
  $(BUILD)/pic/evfs/client/api/settings.cc.o $(call stamp,link)
	$(call link,-flto=auto -lfuse3)

# Their tests and their benchmark

STORE_SOURCES := $(call sources_in,tests/databases)
ADAPTER_TEST_SOURCES := $(call sources_in,tests/adapters)
YCSB_SOURCES := $(call sources_in,bench/ycsb)
ADAPTER_TESTS := $(BUILD)/tests/adapter_tests
YCSB := $(BUILD)/evfs-ycsb
BACKENDS := $(adapter_rocksdb) $(adapter_leveldb)
BACKEND_LIBS = -L$(BUILD) -Wl,-rpath,$(abspath $(BUILD)) -levfs_rocksdb -levfs_leveldb \
  -levfs_client -lrocksdb -lleveldb

tests: $(ADAPTER_TESTS) $(YCSB)

$(call objects,$(ADAPTER_TEST_SOURCES)): private OPTIMISE := -O0

$(ADAPTER_TESTS): $(call objects,$(ADAPTER_TEST_SOURCES) $(STORE_SOURCES) $(SUPPORT_SOURCES)) \
  $(call objects,evfs/adapters/database_volume.cc) \
  $(BACKENDS) $(call stamp,link)
	$(call link,$(BACKEND_LIBS) $(GTEST_LIBS) -lfmt)

$(YCSB): $(call objects,$(YCSB_SOURCES) $(STORE_SOURCES) $(BENCH_SUPPORT) bench/place.cc) \
  $(BACKENDS) $(call stamp,link)
	$(call link,$(BACKEND_LIBS) -lfmt)

libs_database_model = $(BACKEND_LIBS)
libs_database_rival = $(BACKEND_LIBS)
$(addprefix $(BUILD)/tests/programs/database_,model rival): $(call objects,$(STORE_SOURCES)) \
  $(BACKENDS)
