# What libevfs.so needs beyond the flags in build.mk.

# Large tables live in fresh zeroed pages, and their constructors must leave them as they are.
PRELOAD_CXXFLAGS += -fno-threadsafe-statics -fno-lifetime-dse -U_FORTIFY_SOURCE
# It starts before all other libraries, whose constructors may use the mount.
PRELOAD_LDFLAGS += -Wl,-z,initfirst -Wl,-z,nodelete -Wl,-z,defs -Wl,--gc-sections -flto=auto
# For the order of the tables: see EVFS_TABLE. What every fork runs is marked hot, so that it lies
# in few pages too.
PRELOAD_LDFLAGS += -Wl,--sort-section=name
# Two mappings fewer, each of which every fork pays for.
PRELOAD_LDFLAGS += -Wl,-z,noseparate-code
# A call to the engine names only the fields that it uses; the rest are zero.
PRELOAD_CXXFLAGS += -Wno-missing-field-initializers
# libc's headers say that paths are never null, but the kernel answers those that are.
PRELOAD_CXXFLAGS += -fno-delete-null-pointer-checks
# The generic tuning clears a struct stat with a string instruction, which is slow to start.
PRELOAD_CXXFLAGS += -mtune=skylake
# On a 64-bit system each large-file function is the same as its plain one.
PRELOAD_LDFLAGS += $(foreach name,pread pwrite lseek open openat stat lstat fstat fstatat fcntl, \
  -Wl,--defsym=$(name)64=$(name))
