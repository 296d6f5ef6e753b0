package classify

import (
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/h1"
)

// credentialParameters holds the query parameters in which APIs commonly take a key.
var credentialParameters = []string{"access_token", "api-key", "api_key", "api_token", "apikey", "appid", "client_id", "key", "token"}

// HashCredential returns a hash of what a request identifies its account by, or 0 if it is anonymous.
// Cookies count only without an API key or token, as they change more often. target is the path and query.
func HashCredential(h h1.Header, target string) (hash uint64) {
	var cookieHash uint64
	for _, field := range h {
		if field.Is("Cookie") {
			cookieHash += hashStrings(field.Value)
		} else if isCredentialField(field) {
			hash += hashStrings(field.Value)
		}
	}
	if _, query, found := strings.Cut(target, "?"); found {
		for parameter := range strings.SplitSeq(query, "&") {
			name, value, _ := strings.Cut(parameter, "=")
			if slices.ContainsFunc(credentialParameters, func(known string) bool { return strings.EqualFold(known, name) }) {
				hash += hashStrings(value)
			}
		}
	}
	if hash == 0 {
		return cookieHash
	}
	return hash
}

func isCredentialField(field h1.Field) bool {
	suffix := field.Name[max(0, len(field.Name)-len("token")):]
	isKey := strings.EqualFold(suffix, "token") || strings.EqualFold(suffix[max(0, len(suffix)-len("key")):], "key")
	return field.Is("Authorization") || isKey && !containsAnyFold(field.Name, "srf", "idempotency", "websocket")
}
