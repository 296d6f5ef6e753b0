package source

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	longWord = regexp.MustCompile(`[\w-]{16,}`)
	plainKey = regexp.MustCompile(`[A-Za-z0-9]{20,}|[0-9a-fA-F-]{32,}|[0-9a-fA-F]{16,}`)
)

// isPathToken reports whether a longWord in a path may be a key, as in sellers' download links. Hyphens
// and underscores break up a key in base64url, but unlike most names it mixes digits with both cases.
func isPathToken(word string) bool {
	return plainKey.MatchString(word) || strings.ContainsAny(word, "0123456789") && word != strings.ToLower(word) && word != strings.ToUpper(word)
}

// minSecretLength keeps values such as format=txt from being blanked out of messages.
const minSecretLength = 6

// redactURL is a URL without its login, its query and the keys in its path.
// It works on the text, since a URL that cannot be parsed needs a name too.
func redactURL(location string) string {
	scheme, rest, _ := strings.Cut(location, "://")
	u, err := url.Parse(location)
	if err != nil {
		rest = rest[strings.LastIndexByte(rest, '@')+1:]
		return scheme + "://" + rest[:strings.IndexAny(rest+"/", "/?#:")]
	}
	return scheme + "://" + u.Host + longWord.ReplaceAllStringFunc(u.EscapedPath(), func(word string) string {
		if isPathToken(word) {
			return "****"
		}
		return word
	})
}

// newRedactor blanks a source's secrets out of an error, which may quote the server quoting them.
func newRedactor(u *url.URL, header http.Header) *strings.Replacer {
	password, _ := u.User.Password()
	tokens := slices.DeleteFunc(longWord.FindAllString(u.Path, -1), func(word string) bool { return !isPathToken(word) })
	secrets := append(slices.Concat(tokens, plainKey.FindAllString(u.Path, -1)), u.User.Username(), password, u.RawQuery)
	for _, values := range u.Query() {
		secrets = append(secrets, values...)
	}
	for _, values := range header {
		secrets = append(secrets, strings.Fields(strings.Join(values, " "))...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= minSecretLength {
			pairs = append(pairs, secret, "****")
		}
	}
	return strings.NewReplacer(pairs...)
}
