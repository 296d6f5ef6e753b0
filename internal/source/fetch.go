package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/source/list"
)

// The limits of one fetch.
const (
	pageTimeout = time.Minute
	// pageRetryTimeout is how long one page may be rate limited. APIs count by the minute, so a longer wait would not help.
	pageRetryTimeout = 5 * time.Minute
	// fetchTimeout is enough for maxPages from an API that allows 60 a minute.
	fetchTimeout = time.Hour
	maxPages     = 2000
	maxRedirects = 10
)

var (
	errNoNextPage   = errors.New("the response says that there are more exits, but not how to get them; ask for larger pages, or add each page's URL as a source")
	errForeignHost  = errors.New("the link to this page leads to another host, so it was not followed; add that URL as a source of its own")
	errTooManyPages = fmt.Errorf("the list has more than the limit of %d pages; ask for larger pages", maxPages)
	// errEmptyBody differs from list.ErrEmpty, which on a later page marks the end of the list.
	errEmptyBody = errors.New(list.ErrEmpty.Error())
)

// statusError is a response other than 200.
type statusError struct {
	status     int
	retryAfter time.Duration
}

// asStatusError returns the zero value if err has another cause.
func asStatusError(err error) statusError {
	cause, _ := errors.AsType[statusError](err)
	return cause
}

func (e statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the server responded with %d %s", e.status, http.StatusText(e.status)))
	if e.status == http.StatusUnauthorized || e.status == http.StatusForbidden {
		text += "; check the token in the URL or header"
	}
	return text
}

// Unwrap passes Retry-After on to backoff.Retry.
func (e statusError) Unwrap() error {
	if e.retryAfter == 0 {
		return nil
	}
	return &backoff.RetryAfterError{Duration: max(e.retryAfter, minRetryDelay)}
}

func (e statusError) isRateLimit() bool {
	return e.status == http.StatusTooManyRequests || e.status == http.StatusServiceUnavailable && e.retryAfter > 0
}

// isPermanentFailure reports whether a retry would not get the page.
func isPermanentFailure(err error) bool {
	e := asStatusError(err)
	return e.status != 0 && e.status < http.StatusInternalServerError && !e.isRateLimit() || errors.Is(err, errTooManyPages)
}

// fetcher gets the pages of one list.
type fetcher struct {
	client http.Client
	// lastURL is where the redirects of the last page led.
	baseURL, lastURL *url.URL
	// header holds the URL's login too, so that one rule keeps all secrets on the base URL's origin.
	header    http.Header
	redactor  *strings.Replacer
	byteCount int
}

func newFetcher(s Source) (*fetcher, error) {
	baseURL, err := url.Parse(s.Location)
	if err != nil || baseURL.Hostname() == "" {
		return nil, errors.New("not a valid URL; percent-encode any special characters in it")
	}
	f := &fetcher{baseURL: baseURL, header: http.Header{}, redactor: newRedactor(baseURL, s.Header)}
	for name, values := range s.Header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return nil, errors.New("a header holds a character that HTTP does not allow; write it as: header Name value")
			}
			f.header.Add(name, value)
		}
	}
	if password, _ := baseURL.User.Password(); baseURL.User != nil && f.header.Get("Authorization") == "" {
		(&http.Request{Header: f.header}).SetBasicAuth(baseURL.User.Username(), password)
	}
	baseURL.User = nil
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxResponseHeaderBytes: 1 << 20}
	f.client = http.Client{Transport: transport, CheckRedirect: f.checkRedirect, Timeout: pageTimeout}
	return f, nil
}

// fetchList gets a whole list. One bad page fails it all, since half a list would drop exits.
func fetchList(ctx context.Context, s Source, log *zap.Logger) (_ *list.List, retryAfter time.Duration, _ error) {
	f, err := newFetcher(s)
	if err != nil {
		return nil, 0, err
	}
	defer f.client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	l, err := f.fetchPage(ctx, f.baseURL)
	if err == nil {
		err = f.appendLaterPages(ctx, l, log)
	}
	if err != nil {
		return nil, asStatusError(err).retryAfter, errors.New(f.redactor.Replace(err.Error()))
	}
	return l, 0, nil
}

func (f *fetcher) fetchPage(ctx context.Context, u *url.URL) (*list.List, error) {
	response, err := f.client.Do((&http.Request{Method: http.MethodGet, URL: u, Header: f.header.Clone(), Host: f.header.Get("Host")}).WithContext(ctx))
	if err != nil {
		return nil, errors.Unwrap(err) // The *url.Error around it quotes the URL.
	}
	defer response.Body.Close()
	if f.lastURL = response.Request.URL; response.StatusCode != http.StatusOK {
		return nil, statusError{response.StatusCode, classify.ParseRetryAfter(response.Header, time.Now())}
	}
	data, err := list.ReadAll(response.Body)
	switch f.byteCount += len(data); {
	case err != nil:
		return nil, fmt.Errorf("the download was not completed: %w", err)
	case f.byteCount > list.MaxBytes:
		return nil, list.ErrTooLarge
	case len(data) == 0:
		return nil, errEmptyBody
	}
	return list.Parse(data)
}

// fetchLaterPage waits out a rate limit. Starting over would meet it at the same page for ever.
func (f *fetcher) fetchLaterPage(ctx context.Context, u *url.URL, number int, log *zap.Logger) (*list.List, error) {
	if number > maxPages {
		return nil, errTooManyPages
	}
	tryPage := func() (*list.List, error) {
		page, err := f.fetchPage(ctx, u)
		if !asStatusError(err).isRateLimit() {
			err = backoff.Permanent(err)
		}
		return page, err
	}
	logWait := func(_ error, wait time.Duration) {
		log.Info("the list's server limits requests; waiting to go on", zap.Int("page", number), zap.Duration("wait", wait))
	}
	delays := &backoff.ExponentialBackOff{InitialInterval: minRetryDelay, Multiplier: 2, MaxInterval: maxRetryDelayWithoutList}
	return backoff.Retry(ctx, tryPage, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(pageRetryTimeout), backoff.WithNotify(logWait))
}

// appendLaterPages follows l to its last page. If a page cannot be located, l ends there, with a problem that says so.
func (f *fetcher) appendLaterPages(ctx context.Context, l *list.List, log *zap.Logger) error {
	visited := map[string]bool{f.baseURL.String(): true}
	for number := 2; l.Paging.More; number++ {
		isLinked := l.Paging.Link != ""
		next, err := f.locateNextPage(l.Paging)
		if err == nil && visited[next.String()] {
			if isLinked {
				return nil // The last page links back.
			}
			err = errNoNextPage // The server ignores the parameter.
		}
		if err != nil {
			l.AddProblem(list.Problem{Page: number, Line: 1, Reason: err.Error()})
			return nil
		}
		visited[next.String()] = true
		page, err := f.fetchLaterPage(ctx, next, number, log)
		switch {
		case errors.Is(err, list.ErrEmpty):
			return nil
		case !isLinked && isPermanentFailure(err):
			// No link promised this page, and some APIs serve only the first few.
			l.AddProblem(list.Problem{Page: number, Line: 1, Reason: "this page and those after it are missing: " + err.Error()})
			return nil
		case err == nil:
			err = l.AppendPage(page, number)
		}
		if err != nil {
			return fmt.Errorf("page %d: %w", number, err)
		}
	}
	return nil
}

func (f *fetcher) locateNextPage(paging list.Paging) (*url.URL, error) {
	if paging.Link == "" {
		if paging.Parameter == "" {
			return nil, errNoNextPage
		}
		next, query := *f.baseURL, f.baseURL.Query()
		query.Set(paging.Parameter, strconv.FormatInt(paging.Value, 10))
		next.RawQuery = query.Encode()
		return &next, nil
	}
	next, err := f.lastURL.Parse(paging.Link)
	// A server behind a TLS proxy often links to itself with http.
	if err == nil && f.baseURL.Scheme == "https" && next.Host == f.baseURL.Host {
		next.Scheme = "https"
	}
	if err != nil || !f.isSameOrigin(next) {
		return nil, errForeignHost
	}
	return next, nil
}

// isSameOrigin reports whether a URL may get the source's headers: it has the same host and port, or is that host's upgrade to https.
func (f *fetcher) isSameOrigin(u *url.URL) bool {
	port, basePort := cmp.Or(u.Port(), defaultPorts[u.Scheme]), cmp.Or(f.baseURL.Port(), defaultPorts[f.baseURL.Scheme])
	return strings.EqualFold(u.Hostname(), f.baseURL.Hostname()) &&
		(u.Scheme == f.baseURL.Scheme && port == basePort || u.Scheme == "https" && port == "443" && basePort == "80")
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// checkRedirect sets the headers afresh. net/http would pass on all but a few to any host, and add a Referer that holds the query.
func (f *fetcher) checkRedirect(request *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	request.Header = http.Header{}
	if f.isSameOrigin(request.URL) {
		request.Header = f.header.Clone()
	}
	return nil
}
