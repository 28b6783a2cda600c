# Finds an SPDK that is already built, and sets HAVE_SPDK, SPDK_CFLAGS and SPDK_LIBS. It looks in
# SPDK_DIR if that is given, and otherwise in spdk/ and then through pkg-config. It builds nothing.

SPDK_RELEASE := 26.05
SPDK_PACKAGES := spdk_event spdk_event_bdev spdk_blob spdk_env_dpdk

# Where the SPDK in folder $1 keeps its pkg-config files, be it a source tree or an installation.
spdk_packages_in = $(abspath $(dir $(firstword \
  $(wildcard $1/build/lib/pkgconfig/spdk_event.pc $1/lib/pkgconfig/spdk_event.pc))))

ifneq ($(SPDK_DIR),none)
spdk_packages := $(call spdk_packages_in,$(or $(SPDK_DIR),spdk))
spdk_query := PKG_CONFIG_PATH='$(spdk_packages):$(PKG_CONFIG_PATH)' pkg-config
ifneq ($(SPDK_DIR),)
ifeq ($(spdk_packages),)
$(error $(SPDK_DIR) holds no built SPDK; build SPDK v$(SPDK_RELEASE) there, or use SPDK_DIR=none)
endif
endif
HAVE_SPDK := $(shell $(spdk_query) --exists $(SPDK_PACKAGES) 2>/dev/null && echo yes)
endif

ifneq ($(HAVE_SPDK),)
SPDK_CFLAGS := $(patsubst -I%,-isystem %,$(shell $(spdk_query) --cflags $(SPDK_PACKAGES)))

# Modules register themselves from constructors, which only a whole archive keeps.
spdk_libraries := $(shell $(spdk_query) --libs $(SPDK_PACKAGES))
SPDK_LIBS := -Wl,--whole-archive,-Bstatic $(spdk_libraries) -Wl,--no-whole-archive,-Bdynamic \
  $(shell $(spdk_query) --libs --static spdk_syslibs)

# Older releases cannot be told to send flushes to an NVMe drive.
spdk_release := $(shell echo 'SPDK_VERSION_MAJOR SPDK_VERSION_MINOR' | \
  g++ $(SPDK_CFLAGS) -include spdk/version.h -E -P -x c++ - | \
  awk 'END { printf "%d.%02d", $$1, $$2 }')
ifneq ($(firstword $(sort $(spdk_release) $(SPDK_RELEASE))),$(SPDK_RELEASE))
$(error found SPDK v$(spdk_release), but EvFS needs v$(SPDK_RELEASE); set SPDK_DIR to one, or to none)
endif

# Tests start SPDK's NVMe target from here.
spdk_prefix := $(patsubst -L%/lib,%,$(firstword $(filter -L%,$(spdk_libraries))))
export SPDK_BIN_DIR ?= $(spdk_prefix)/bin
endif
