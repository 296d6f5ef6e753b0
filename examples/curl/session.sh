#!/bin/sh
# Fetch a URL three times as each of two sessions: session.sh URL
set -eu

for name in alice bob; do
	for _ in 1 2 3; do
		# --noproxy '' keeps $NO_PROXY from sending a request around the proxy.
		page=$(curl --silent --show-error --fail --noproxy '' \
			--proxy "${EXITVANE:-127.0.0.1:8080}" --proxy-user "session-$name:x" "$1")
		printf '%s %s\n' "$name" "$page"
	done
done
