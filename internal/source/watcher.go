package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/source/list"
)

const (
	// After a failed fetch the delay doubles from minRetryDelay up to one of these caps, and is never longer than the source's Refresh.
	minRetryDelay            = time.Second
	maxRetryDelayWithoutList = 15 * time.Second
	maxRetryDelayWithList    = time.Minute
	// maxLoggedProblems is how many skipped lines of one list get a log line.
	maxLoggedProblems = 20
)

// watcher follows one source. After Start, only its own goroutine changes it.
type watcher struct {
	Source
	// sourceState is written under the manager's lock.
	sourceState
	manager *Manager
	log     *zap.Logger
	// refreshRequests asks for a read now; the channel sent is closed after it.
	refreshRequests chan chan struct{}
	// retryDelay is for a URL, and file for a file.
	retryDelay time.Duration
	file       fileState
}

// sourceState is the part of a watcher that outlasts a reload.
type sourceState struct {
	// list is the last good one, or nil.
	list   *list.List
	status Status
}

func newWatcher(m *Manager, s Source) (*watcher, error) {
	if err := s.validateLocation(); err != nil {
		return nil, err
	}
	w := &watcher{
		Source: s, sourceState: m.config.Registry.findLastGoodState(m.config.Name, s), manager: m,
		log: m.config.Log.With(zap.String("source", s.Name())), refreshRequests: make(chan chan struct{}),
	}
	w.status.Pool, w.status.Source = m.config.Name, s.Name()
	if s.IsURL() || w.list != nil && isPipe(s.Location) {
		return w, nil
	}
	data, snapshot := readFile(s.Location)
	l, err := snapshot.parseList(data)
	if err != nil && w.list == nil {
		return nil, fmt.Errorf("%s: %w", s.Name(), err)
	}
	w.file = fileState{seen: snapshot, appliedEndsLine: snapshot.endsLine}
	w.recordResult(l, err)
	return w, nil
}

func (w *watcher) isUntried() bool { return w.list == nil && w.status.Error == "" }

// recordResult records a read, logs a change of status, and reports whether the pool may have changed.
func (w *watcher) recordResult(l *list.List, err error) (isChanged bool) {
	wasFailing := w.status.Error != ""
	if err != nil {
		isChanged = w.isUntried()
		if isChanged {
			w.log.Error("cannot read the list; it has no exits yet and will be tried again", zap.Error(err))
		} else if !wasFailing {
			w.log.Warn("cannot read the list; keeping the last good list", zap.Int("exits", w.list.Len()), zap.Error(err))
		}
		w.status.Error, w.status.FailingSince = err.Error(), cmp.Or(w.status.FailingSince, time.Now())
		return isChanged
	}
	if isChanged = w.list == nil || !l.Equal(w.list); isChanged || wasFailing {
		w.log.Info("read the list", zap.Int("exits", l.Len()), zap.Int("skipped", l.Skipped))
	}
	if !slices.Equal(l.Problems, w.status.Problems) {
		for _, p := range l.Problems[:min(len(l.Problems), maxLoggedProblems)] {
			w.log.Warn("skipped " + w.status.Source + " " + p.String())
		}
	}
	w.list = l
	w.status = Status{Pool: w.status.Pool, Source: w.status.Source, Exits: l.Len(), Skipped: l.Skipped, Problems: l.Problems, Loaded: time.Now()}
	return isChanged
}

func (w *watcher) applyResult(l *list.List, err error) {
	w.manager.mu.Lock()
	defer w.manager.mu.Unlock()
	if w.recordResult(l, err) {
		w.manager.publishExits()
	}
}

// requestRefresh returns once the source has been read again, or ctx has ended.
func (w *watcher) requestRefresh(ctx context.Context) {
	done := make(chan struct{})
	select {
	case w.refreshRequests <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// watchSource reads the source whenever the last read's delay is over or a refresh is requested.
func (w *watcher) watchSource(ctx context.Context) {
	poll := w.pollFile
	if w.IsURL() {
		poll = func(bool) time.Duration { return w.pollURL(ctx) }
	}
	for delay := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
			delay = poll(false)
		case done := <-w.refreshRequests:
			delay = poll(true)
			close(done)
		}
	}
}

func (w *watcher) pollURL(ctx context.Context) (delay time.Duration) {
	interval := cmp.Or(w.Refresh, DefaultRefresh)
	l, retryAfter, err := fetchList(ctx, w.Source, w.log)
	if ctx.Err() == nil {
		w.applyResult(l, err)
	}
	if err == nil {
		w.retryDelay = 0
		return interval
	}
	limit := maxRetryDelayWithList
	if w.list == nil {
		limit = maxRetryDelayWithoutList
	}
	w.retryDelay = min(max(2*w.retryDelay, minRetryDelay), limit)
	return min(max(w.retryDelay, retryAfter), interval)
}
