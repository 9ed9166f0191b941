#!/bin/sh
# Installs the programs that the tests run, if any is missing.
set -eu

# Each entry is PROGRAM:DEBIAN_PACKAGE.
tools="git:git gcc:build-essential make:make python3:python3 node:nodejs strace:strace redis-server:redis-server"

missing=
for tool in $tools; do
	command -v "${tool%%:*}" >/dev/null || missing="$missing ${tool#*:}"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "The tests need these programs (named as Debian packages); install them and run again:$missing" >&2
	exit 1
fi
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
# shellcheck disable=SC2086 # The list is meant to be split.
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
