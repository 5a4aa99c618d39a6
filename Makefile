# linkd's build. docs/install.md and docs/development.md describe the targets and variables.
# ./configure is optional: it writes config.mk, which overrides the defaults below.

VERSION := 0.2.0

-include config.mk

CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
SYSCONFDIR ?= $(if $(filter /usr /usr/,$(PREFIX)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
BUILD ?= build$(if $(SANITIZE),/$(SANITIZE))

.PHONY: all units check check-musl fuzz fuzzers bench soak install uninstall dist print-flags \
    clean distclean FORCE
.DELETE_ON_ERROR:
.SUFFIXES:

all: $(BUILD)/linkd $(BUILD)/libraryd

# Libraries

# configure reads these two lists, and each must be one line.
PACKAGES := libevent_core libevent_pthreads libcurl jansson yaml-0.1 openssl libnghttp2 zlib cjose libcrypt hiredis libpcre2-8 libbrotlienc libzstd
LIBRARYD_PACKAGES := libevent_core libevent_extra jansson

pkg_config = PKG_CONFIG_PATH='$(PKG_CONFIG_PATH)' $(PKG_CONFIG)
has_package = $(shell $(pkg_config) --exists $1 2>/dev/null && echo yes || echo no)
package_flags = $(shell $(pkg_config) $1 2>/dev/null)

ifndef SYSTEMD
SYSTEMD := $(call has_package,libsystemd)
endif
ifeq ($(SYSTEMD),yes)
PACKAGES += libsystemd
FEATURES += -DHAVE_SYSTEMD
endif

# Debian 12 has llhttp only as sources, which accept smuggled requests unless built strict.
LLHTTP_SOURCE_DIR ?= /usr/share/llhttp
LLHTTP_INCLUDE_DIR ?= /usr/share/include/llhttp
ifeq ($(call has_package,libllhttp),yes)
PACKAGES += libllhttp
else
LLHTTP_OBJECTS := $(patsubst %,$(BUILD)/obj/llhttp/%.o,api http llhttp)
FEATURES += -isystem $(LLHTTP_INCLUDE_DIR) -DLLHTTP_STRICT_MODE=1
endif

MISSING = $(strip \
    $(foreach p,$(sort $(PACKAGES) $(LIBRARYD_PACKAGES)),$(if $(filter no,$(call has_package,$p)),$p)) \
    $(if $(LLHTTP_OBJECTS),$(if $(wildcard $(LLHTTP_SOURCE_DIR)/llhttp.c),,libllhttp)))

PACKAGE_CFLAGS := $(call package_flags,--cflags $(PACKAGES) $(LIBRARYD_PACKAGES))
PACKAGE_LIBS := $(call package_flags,--libs $(PACKAGES)) -lm -lresolv

# A library that PKG_CONFIG_PATH finds outside the system's folders must be the one loaded too.
comma := ,
RUNPATH := $(patsubst -L%,-Wl$(comma)-rpath$(comma)%,$(sort $(filter -L%,$(PACKAGE_LIBS))))

# Flags. CPPFLAGS, CFLAGS and LDFLAGS are the user's, and come last.

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
    $(if $(filter 1,$(WERROR)),-Werror)

SANITIZER_address := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZER_thread := -fsanitize=thread
SANITIZER_fuzzer := -fsanitize=fuzzer-no-link $(SANITIZER_address)

ifdef SANITIZE
SAFETY := $(or $(SANITIZER_$(SANITIZE)),$(error SANITIZE must be address or thread)) \
    -fno-omit-frame-pointer
LATE_CFLAGS := -O1
# A sanitizer wraps crypt_r(), so the linker would think that libcrypt is not needed.
PACKAGE_LIBS := -Wl,--no-as-needed $(PACKAGE_LIBS)
else
# Fortified calls would bypass a sanitizer's own checks.
FORTIFY := $(if $(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),,\
    -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
SAFETY := -fstack-protector-strong -fstack-clash-protection

# Inlining across files saves about 3% of a request. The objects keep their machine code too, so the
# unit tests link quickly without it. `make LTO=` turns it off.
IS_GCC := $(shell $(CC) -v 2>&1 | grep '^gcc version')
LTO ?= $(if $(IS_GCC),$(if $(filter -O0,$(CFLAGS)),,-flto=auto -ffat-lto-objects))
endif

ALL_CPPFLAGS := -Iinclude -D_GNU_SOURCE -DLINKD_VERSION=\"$(VERSION)\" $(FEATURES) $(FORTIFY) \
    $(PACKAGE_CFLAGS) $(CPPFLAGS)
ALL_CFLAGS := -std=c11 -pthread -fPIE -fno-plt $(SAFETY) $(LTO) $(CFLAGS) $(LATE_CFLAGS)
# musl gives a thread only 128 KiB of stack, unless the program asks for more in this way.
ALL_LDFLAGS := -pie -Wl,-z,relro,-z,now,-z,noexecstack,-z,stack-size=2097152 -Wl,--as-needed \
    $(RUNPATH) $(LDFLAGS)

COMPILE = $(CC) $(ALL_CPPFLAGS) $(WARNINGS) $(ALL_CFLAGS)
LINK = $(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS)

# V=1 shows whole commands.
say = $(if $(filter 1,$(V)),,@printf '  %-4s %s\n' $1 $@;) mkdir -p $(@D);

# Programs

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$1)

LIBRARY_SOURCES := $(filter-out src/daemon/main.c src/libraryd/%,$(sort $(wildcard src/*/*.c)))
LIBRARY := $(BUILD)/liblinkd.a

$(BUILD)/linkd: $(call objects,src/daemon/main.c) $(LIBRARY)
	$(call say,LD) $(LINK) -o $@ $^ $(PACKAGE_LIBS)

$(BUILD)/libraryd: $(call objects,$(sort $(wildcard src/libraryd/*.c))) $(LIBRARY)
	$(call say,LD) $(LINK) -o $@ $^ $(call package_flags,--libs $(LIBRARYD_PACKAGES)) $(PACKAGE_LIBS)

$(LIBRARY): $(call objects,$(LIBRARY_SOURCES)) $(LLHTTP_OBJECTS)

$(BUILD)/%.a: $(BUILD)/sources
	$(call say,AR) rm -f $@; $(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/obj/%.o: %.c $(BUILD)/flags
	$(call say,CC) $(COMPILE) -MMD -MP -c -o $@ $<

$(BUILD)/obj/llhttp/%.o: $(BUILD)/flags
	$(call say,CC) $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -c -o $@ $(LLHTTP_SOURCE_DIR)/$*.c

# The assembler embeds these, so the compiler's dependency files don't know of them.
$(BUILD)/obj/src/libraryd/catalogue.o: conf/books.json
$(BUILD)/obj/src/admin/status_page.o: src/admin/status.html

# These two files change only when what they record does, and so rebuild what depends on it.
quote = '$(subst ','\'',$1)'
record = @mkdir -p $(@D); echo $(call quote,$1) | cmp -s - $@ || echo $(call quote,$1) > $@

$(BUILD)/flags: FORCE
	$(if $(MISSING),$(error missing libraries: $(MISSING); docs/install.md lists the packages))
	$(call record,$(CC) $(ALL_CPPFLAGS) $(WARNINGS) $(ALL_CFLAGS) $(ALL_LDFLAGS) $(PACKAGE_LIBS))

$(BUILD)/sources: FORCE
	$(call record,$(LIBRARY_SOURCES) $(SUPPORT_SOURCES))

# Unit tests

UNIT_SOURCES := $(sort $(wildcard tests/unit/test_*.c))
SUPPORT_SOURCES := $(filter-out $(UNIT_SOURCES),$(sort $(wildcard tests/unit/*.c)))
SUPPORT := $(BUILD)/libsupport.a
UNITS := $(UNIT_SOURCES:tests/unit/%.c=$(BUILD)/tests/%)

$(SUPPORT): $(call objects,$(SUPPORT_SOURCES))

# Check's own macros pass their formats a spare argument.
$(BUILD)/obj/tests/unit/%.o: private WARNINGS += -Wno-format-extra-args
$(BUILD)/obj/tests/unit/%.o: private COMPILE += $(call package_flags,--cflags check)

$(UNITS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(SUPPORT) $(LIBRARY)
	$(call say,LD) $(LINK) -fno-lto -o $@ $^ $(call package_flags,--libs check) $(PACKAGE_LIBS)

units: $(UNITS)

check: $(UNITS:$(BUILD)/tests/%=run-%)

run-test_%: $(BUILD)/tests/test_% FORCE
	@$<

# Fuzzers. `make fuzz` runs them all, and `make fuzz-NAME` one. Seed 0 picks one at random.

FUZZ_SECONDS ?= 30
FUZZ_SEED ?= 0
FUZZ_CC ?= clang
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(sort $(wildcard tests/fuzz/fuzz_*.c)))

ifeq ($(SANITIZE),fuzzer)
FUZZERS := $(FUZZ_NAMES:%=$(BUILD)/fuzz_%)

$(BUILD)/obj/tests/fuzz/%.o: private WARNINGS += -Wno-missing-prototypes

$(FUZZERS): $(BUILD)/%: $(BUILD)/obj/tests/fuzz/%.o $(LIBRARY)
	$(call say,LD) $(LINK) -fsanitize=fuzzer -o $@ $^ $(PACKAGE_LIBS)

fuzzers: $(FUZZERS)

fuzz: $(FUZZ_NAMES:%=fuzz-%)

fuzz-%: $(BUILD)/fuzz_% FORCE
	@mkdir -p $(BUILD)/corpus/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -seed=$(FUZZ_SEED) -timeout=20 \
	    -artifact_prefix=$(BUILD)/$*- \
	    $(BUILD)/corpus/$* $(wildcard tests/fuzz/seeds/$*) > $(BUILD)/$*.log 2>&1 \
	    || { tail -n 80 $(BUILD)/$*.log; exit 1; }
	@echo "fuzz_$*: $$(grep '^Done' $(BUILD)/$*.log)"
else
fuzz fuzzers $(FUZZ_NAMES:%=fuzz-%): FORCE
	@$(MAKE) --no-print-directory SANITIZE=fuzzer CC=$(FUZZ_CC) BUILD=$(BUILD)/fuzzer $@
endif

# Measuring, and lasting

PYTHON ?= /usr/bin/python3
SOAK_SECONDS ?= 1200
SOAK_SEED ?= 1

bench: all
	LINKD=$(BUILD)/linkd scripts/bench $(BENCH)

soak: all
	LINKD=$(BUILD)/linkd SOAK_SECONDS=$(SOAK_SECONDS) SOAK_SEED=$(SOAK_SEED) \
	    $(PYTHON) -m pytest -q -s -m extended tests/e2e/test_soak.py

# Installing

# Pairs of SOURCE:DESTINATION. An operator may edit the SETTINGS, so they are never overwritten,
# and are removed only if unchanged.
into = $(foreach file,$2,$(file):$1/$(notdir $(file)))
PROGRAMS := $(call into,$(BINDIR),$(BUILD)/linkd $(BUILD)/libraryd)
DATA := $(call into,$(MANDIR)/man5,$(wildcard man/*.5)) \
    $(call into,$(MANDIR)/man8,$(wildcard man/*.8)) \
    $(call into,$(UNITDIR),$(BUILD)/linkd.service conf/linkd.socket) \
    $(call into,$(DATADIR)/linkd,conf/linkd.conf conf/books.json conf/grafana.json $(wildcard conf/*.yml)) \
    conf/linkd.bash:$(DATADIR)/bash-completion/completions/linkd
SETTINGS := conf/linkd.conf:$(SYSCONFDIR)/linkd/linkd.conf \
    conf/linkd.logrotate:$(SYSCONFDIR)/logrotate.d/linkd

# Runs a command for each pair, with $$from and $$to set.
each = @set -e; for pair in $1; do from=$${pair%%:*}; to="$(DESTDIR)$${pair\#*:}"; $2; done
put = install -D -m $1 "$$from" "$$to"; echo "  installed $$to"

# Without libsystemd, linkd can neither say that it is ready nor answer the watchdog.
$(BUILD)/linkd.service: conf/linkd.service FORCE
	$(call say,GEN) rm -f $@; sed -e 's|/usr/bin/|$(BINDIR)/|' -e 's|/etc/|$(SYSCONFDIR)/|' \
	    $(if $(filter yes,$(SYSTEMD)),,-e 's/^Type=notify/Type=exec/' -e '/^WatchdogSec/d') $< > $@

install: all $(BUILD)/linkd.service
	$(call each,$(PROGRAMS),$(call put,755))
	$(call each,$(DATA),$(call put,644))
	$(call each,$(SETTINGS),if [ -e "$$to" ] || [ -L "$$to" ]; then echo "  kept $$to"; \
	    else $(call put,644); fi)

uninstall:
	$(call each,$(PROGRAMS) $(DATA),rm -f "$$to")
	$(call each,$(SETTINGS),if cmp -s "$$from" "$$to"; then rm "$$to"; \
	    elif [ -e "$$to" ]; then echo "  kept $$to"; fi)
	@rmdir "$(DESTDIR)$(DATADIR)/linkd" "$(DESTDIR)$(SYSCONFDIR)/linkd" 2>/dev/null || true

# The files that Git tracks, and configure.
DIST := linkd-$(VERSION)

dist:
	@mkdir -p $(BUILD)/dist
	git ls-files -z > $(BUILD)/dist/files
	autoconf --output=$(BUILD)/dist/configure
	tar --create --gzip --file=$(BUILD)/$(DIST).tar.gz --transform='s|^|$(DIST)/|S' \
	    --owner=0 --group=0 --numeric-owner --null --files-from=$(BUILD)/dist/files \
	    --directory=$(BUILD)/dist configure

# Compiles every source against musl's headers. Linking would take libraries that were built for it.
# Debian's <crypt.h> wants four macros from glibc's <sys/cdefs.h>, which musl lacks.
check-musl:
	mkdir -p $(BUILD)/musl/sys
	printf '#define %s\n' __BEGIN_DECLS __END_DECLS __THROW '__nonnull(arguments)' \
	    >$(BUILD)/musl/sys/cdefs.h
	musl-gcc -fsyntax-only $(filter-out $(PACKAGE_CFLAGS),$(ALL_CPPFLAGS)) $(WARNINGS) -std=c11 \
	    -idirafter $(BUILD)/musl -idirafter /usr/include \
	    -idirafter /usr/include/$(shell $(CC) -print-multiarch) src/*/*.c

# For clang-tidy and editors.
print-flags:
	@echo $(call quote,$(filter-out $(FORTIFY),$(ALL_CPPFLAGS)) $(WARNINGS) -std=c11)

clean:
	rm -rf $(BUILD)

distclean: clean
	rm -rf config.mk config.log config.status autom4te.cache

-include $(wildcard $(BUILD)/obj/*/*/*.d)
