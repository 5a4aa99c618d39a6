dnl Optional: `make` works without it. Run `autoconf`, then `./configure`, which checks for the
dnl libraries and records its choices in config.mk.
AC_PREREQ([2.69])
AC_INIT([linkd], m4_esyscmd_s([sed -n 's/^VERSION := //p' Makefile]))
AC_CONFIG_SRCDIR([src/daemon/main.c])
AS_IF([test "$srcdir" != .], [AC_MSG_ERROR([run ./configure in the source folder; make BUILD=DIR builds elsewhere])])

AC_PROG_CC
AC_ARG_VAR([PKG_CONFIG_PATH], [folders that pkg-config searches first])
AC_ARG_VAR([LLHTTP_SOURCE_DIR], [the folder of llhttp.c, for a system without libllhttp])
AC_ARG_VAR([LLHTTP_INCLUDE_DIR], [the folder of llhttp.h, for a system without libllhttp])
AC_ARG_VAR([PKG_CONFIG], [the pkg-config program])
AC_PATH_TOOL([PKG_CONFIG], [pkg-config])
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is required])])

dnl LINKD_PACKAGE(NAME, IF-FOUND, IF-NOT)
AC_DEFUN([LINKD_PACKAGE], [
  AC_MSG_CHECKING([for $1])
  AS_IF([version=`$PKG_CONFIG --modversion "$1" 2>/dev/null`],
    [AC_MSG_RESULT([$version]); $2],
    [AC_MSG_RESULT([no]); $3])])

missing=
for package in m4_esyscmd_s([sed -n 's/^\(LIBRARYD_\)\{0,1\}PACKAGES := //p' Makefile | xargs -n 1 | sort -u | xargs]); do
  LINKD_PACKAGE([$package], [], [missing="$missing $package"])
done

: "${LLHTTP_SOURCE_DIR:=/usr/share/llhttp}" "${LLHTTP_INCLUDE_DIR:=/usr/share/include/llhttp}"
LINKD_PACKAGE([libllhttp], [], [
  AC_MSG_CHECKING([for llhttp's sources])
  AS_IF([test -f "$LLHTTP_SOURCE_DIR/llhttp.c" && test -f "$LLHTTP_INCLUDE_DIR/llhttp.h"],
    [AC_MSG_RESULT([$LLHTTP_SOURCE_DIR])],
    [AC_MSG_RESULT([no]); missing="$missing libllhttp"])])

AC_ARG_WITH([systemd],
  [AS_HELP_STRING([--without-systemd], [leave out readiness, the watchdog and socket activation])])
AC_SUBST([SYSTEMD], [no])
AS_IF([test "$with_systemd" != no], [
  LINKD_PACKAGE([libsystemd], [SYSTEMD=yes],
    [AS_IF([test "$with_systemd" = yes], [missing="$missing libsystemd"])])])

AS_IF([test -n "$missing"],
  [AC_MSG_ERROR([missing libraries:$missing; docs/install.md lists the packages])])

dnl As in the Makefile, the configuration of /usr belongs in /etc.
AS_IF([test "$prefix" = /usr && test "$sysconfdir" = '${prefix}/etc'], [sysconfdir=/etc])

AC_CONFIG_FILES([config.mk:scripts/lib/config.mk.in])
AC_OUTPUT
