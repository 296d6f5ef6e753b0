package policy

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/suggest"
)

// Upper limits keep arithmetic on settings far from overflow.
const (
	maxCount    = 1_000_000_000
	maxDuration = 3650 * 24 * time.Hour
	maxSize     = 1 << 40
)

var (
	flag             = codec[bool]{parse: ParseFlag, format: formatAsIs[bool]}
	count            = newCountCodec(0)
	countLimit       = newCountCodec(1).withKeyword(Unlimited, "unlimited")
	duration         = newDurationCodec(0, "0 or ")
	positiveDuration = newDurationCodec(time.Millisecond, "")
	durationLimit    = positiveDuration.withKeyword(Forever, "unlimited")
	share            = newScalarCodec("a share from 0 to 1, such as 0.3 or 30%", parseShare, formatAsIs)
	positiveShare    = newScalarCodec("a share above 0 and up to 1, such as 0.15", parsePositiveShare, formatAsIs)
	rateLimit        = newScalarCodec(expectedRate, parseRate, formatRate).withKeyword(0, "learned", "unlimited")
	sizeLimit        = codec[int64]{parse: parseSizeLimit, format: formatSize}.withKeyword(Unlimited, "unlimited")
	probeURL         = codec[string]{parse: parseProbeURL, format: formatAsIs[string]}.withKeyword("", "none", "off", "")
	probePath        = codec[string]{parse: parseProbePath, format: formatAsIs[string]}.withKeyword("", "off")
	methods          = codec[[]string]{parse: parseMethods, format: formatMethods}.withAlias(nil, "none")
	statuses         = codec[Statuses]{parse: parseStatuses, format: formatStatuses}
	failureStatuses  = codec[Statuses]{parse: parseFailureStatuses, format: formatStatuses}.withAlias(Statuses{}, "none")
	quotas           = codec[Quotas]{parse: parseQuotas, format: formatQuotas}
)

// NewValueError reports that text is not a valid value, and describes those that are.
func NewValueError(text, expected string) error {
	return fmt.Errorf("%q is not valid; expected %s", text, expected)
}

// newScalarCodec returns the codec of a setting that takes one word. expected describes the words that parse accepts.
func newScalarCodec[T any](expected string, parse func(string) (T, bool), format func(T) any) codec[T] {
	return codec[T]{format: format, parse: func(words []string) (v T, err error) {
		if len(words) != 1 {
			return v, fmt.Errorf("takes one value: %s", expected)
		}
		v, ok := parse(words[0])
		if !ok {
			return v, NewValueError(words[0], expected)
		}
		return v, nil
	}}
}

func newCountCodec(minimum int) codec[int] {
	return newScalarCodec(fmt.Sprintf("a whole number from %d to %d", minimum, maxCount), func(word string) (int, bool) {
		n, err := strconv.Atoi(word)
		return n, err == nil && n >= minimum && n <= maxCount
	}, formatAsIs)
}

func newDurationCodec(minimum time.Duration, expectedPrefix string) codec[time.Duration] {
	c := newScalarCodec(expectedPrefix+"a duration with its unit, such as 30s, from 1ms to 3650d", func(word string) (time.Duration, bool) {
		d, err := ParseDuration(word)
		// JSON numbers are nanoseconds, so a value below 1 ms is nearly always a forgotten unit.
		return d, err == nil && (d == minimum || d >= time.Millisecond && d <= maxDuration)
	}, func(d time.Duration) any { return formatDuration(d) })
	c.unit = "ns"
	return c
}

func newEnumCodec[T ~string](choices ...T) codec[T] {
	return codec[T]{format: formatAsIs[T], parse: func(words []string) (T, error) {
		word := T(strings.Join(words, " "))
		return word, suggest.CheckName("value", word, choices)
	}}
}

func parseSizeLimit(words []string) (int64, error) {
	text := strings.Join(words, " ")
	n, err := ParseSize(text)
	if err != nil || n < 1 || n > maxSize {
		return 0, NewValueError(text, "a size such as 50MB, from 1B to 1TiB")
	}
	return int64(n), nil
}

// IsHTTPURL reports whether text is an http or https URL with a host.
func IsHTTPURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// parseProbeURL does not quote the URL in its error, as it may hold a token.
func parseProbeURL(words []string) (string, error) {
	if len(words) != 1 || !IsHTTPURL(words[0]) {
		return "", errors.New("expected one http:// or https:// URL")
	}
	return words[0], nil
}

var requestPath = regexp.MustCompile(`^/[!"$-~]*$`)

func parseProbePath(words []string) (string, error) {
	if len(words) != 1 || !requestPath.MatchString(words[0]) {
		return "", errors.New("expected one percent-encoded path without a fragment, such as /robots.txt")
	}
	return words[0], nil
}

var secretParameter = regexp.MustCompile(`(?i)([?&][^=&]*(?:token|key|pass|secret|auth|sig)[^=&]*=)[^&]*`)

func maskURL(text string) string {
	if u, err := url.Parse(text); err == nil && u.User != nil {
		u.User = url.User("xxxxx")
		text = u.String()
	}
	return secretParameter.ReplaceAllString(text, "${1}xxxxx")
}

// splitItems splits a list at spaces and commas. An empty list yields one empty item, which no parser accepts.
func splitItems(words []string) []string {
	return splitWords(strings.ReplaceAll(strings.Join(words, " "), ",", " "), "")
}

var methodName = regexp.MustCompile(`^[A-Z][A-Z_-]*$`)

func parseMethods(words []string) ([]string, error) {
	names := splitItems(words)
	for i, name := range names {
		if names[i] = strings.ToUpper(name); !methodName.MatchString(names[i]) {
			return nil, fmt.Errorf("%q is not an HTTP method; expected names such as GET HEAD", name)
		}
	}
	return names, nil
}

func formatMethods(names []string) any { return append([]string{}, names...) }

var statusPattern = regexp.MustCompile(`^[2-9](\d\d|xx)$`)

func parseStatuses(words []string) (Statuses, error) {
	var all []int
	for _, item := range splitItems(words) {
		if item = strings.ToLower(item); !statusPattern.MatchString(item) {
			return Statuses{}, NewValueError(item, "statuses from 200 to 999, or classes such as 5xx")
		}
		first, _ := strconv.Atoi(strings.ReplaceAll(item, "x", "0"))
		last, _ := strconv.Atoi(strings.ReplaceAll(item, "x", "9"))
		for status := first; status <= last; status++ {
			all = append(all, status)
		}
	}
	return StatusesOf(all...), nil
}

func parseFailureStatuses(words []string) (Statuses, error) {
	s, err := parseStatuses(words)
	if s.Has(200) {
		err = errors.New("200 would make every success a failure (block_if matches pages); expected other statuses")
	}
	return s, err
}

func formatStatuses(s Statuses) any {
	list := []any{}
	for class := range 10 {
		var members []any
		for status := class * 100; status < class*100+100; status++ {
			if s.Has(status) {
				members = append(members, status)
			}
		}
		if len(members) == 100 {
			members = []any{strconv.Itoa(class) + "xx"}
		}
		list = append(list, members...)
	}
	return list
}
