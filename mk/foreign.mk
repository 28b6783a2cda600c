# Programs that go round libc, for the tests and the benchmark. The compilers are Debian's.

GO ?= /usr/bin/go
FOREIGN := $(BUILD)/foreign
FOREIGN_CFLAGS := -std=gnu11 -O2 -Wall -Wextra -Werror -pthread
FOREIGN_BENCH := $(addprefix $(FOREIGN)/,static_calls go_calls large)
FOREIGN_SOURCES := $(wildcard tests/foreign/*.c bench/foreign/*.c)

tests: $(FOREIGN_BENCH) $(addprefix $(FOREIGN)/,etcd-server redis-server prometheus postgresql go_pure go_cgo rustix \
  far_calls $(addprefix inline_,dynamic static static_pie musl musl_static library.so))

define foreign
@mkdir -p $(@D)
@echo "BUILD $@"
$(Q)$1
endef

compiler_dynamic := gcc
compiler_static := gcc -static
compiler_static_pie := gcc -static-pie
compiler_musl := musl-gcc
compiler_musl_static := musl-gcc -static
compiler_library.so := gcc -shared -fPIC
$(FOREIGN)/inline_%: tests/foreign/inline.c
	$(call foreign,$(compiler_$*) $(FOREIGN_CFLAGS) $< -o $@)

$(FOREIGN)/far_calls: tests/foreign/far_calls.c
	$(call foreign,gcc $(FOREIGN_CFLAGS) -no-pie $< -o $@)

go_build = GOCACHE=$(abspath $(FOREIGN)/go-cache) GOFLAGS= GOROOT= CGO_ENABLED=$1 $(GO) build -o $@ $^
$(FOREIGN)/go_pure: tests/foreign/files.go
	$(call foreign,$(call go_build,0))
$(FOREIGN)/go_cgo: tests/foreign/files.go tests/foreign/with_c.go
	$(call foreign,$(call go_build,1))

# Cargo writes its lock file beside the manifest, so it works on a copy.
$(FOREIGN)/rustix: tests/foreign/rustix/Cargo.toml tests/foreign/rustix/src/main.rs
	$(call foreign,cp -rT $(<D) $@.build && cd $@.build && CARGO_HOME=home RUSTC=/usr/bin/rustc \
	  /usr/bin/cargo build --quiet --offline --config 'source.crates-io.replace-with="debian"' \
	  --config 'source.debian.directory="/usr/share/cargo/registry"' && cp target/debug/files ../$(@F))

# Installing these would start their services.
$(FOREIGN)/etcd-server $(FOREIGN)/redis-server:
	@scripts/packages.sh unpack $(@F) $@
$(FOREIGN)/prometheus:
	@scripts/packages.sh unpack $$(apt-cache pkgnames promtool | grep -x promtool || echo $(@F)) $@
$(FOREIGN)/postgresql:
	@scripts/packages.sh unpack $$(apt-cache depends $(@F) | grep -om1 '$(@F)-[0-9]\+') $@

$(FOREIGN)/static_calls: bench/foreign/calls.c
	$(call foreign,gcc -static $(FOREIGN_CFLAGS) $< -o $@)
$(FOREIGN)/go_calls: bench/foreign/calls.go
	$(call foreign,$(call go_build,0))
$(FOREIGN)/large: bench/foreign/large.c
	$(call foreign,gcc $(FOREIGN_CFLAGS) -DCODE='"$(shell gcc -print-prog-name=cc1plus)"' $< -o $@)
