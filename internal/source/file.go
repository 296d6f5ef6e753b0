package source

import (
	"bytes"
	"errors"
	"hash/maphash"
	"io/fs"
	"os"
	"time"

	"github.com/exitvane/exitvane/internal/source/list"
)

const (
	// Files are polled, since notifications miss symlink swaps, bind mounts and network disks.
	filePollInterval = 250 * time.Millisecond
	// A file whose size and time are unchanged is still compared by content: each
	// rereadInterval, and as much longer again for each rereadBytes that it has.
	rereadInterval = 500 * time.Millisecond
	rereadBytes    = 1 << 20
	// debounceDelay is how long a change that removes exits must persist, since it may be the first half of a write.
	debounceDelay = 1250 * time.Millisecond
	// midLineDebounceDelay is for a file that used to end with a line end and now does not.
	midLineDebounceDelay = 5 * time.Second
)

var contentSeed = maphash.MakeSeed()

// snapshot describes a file at readTime.
type snapshot struct {
	info     fs.FileInfo
	checksum uint64
	endsLine bool
	err      error
	readTime time.Time
}

func readFile(path string) (data []byte, s snapshot) {
	s.readTime = time.Now()
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		if s.info, err = file.Stat(); err == nil {
			data, err = list.ReadAll(file)
		}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	// A zero may be the rest of a UTF-16 character.
	text := bytes.TrimRight(data, "\x00")
	s.endsLine = bytes.HasSuffix(text, []byte("\n")) || bytes.HasSuffix(text, []byte("\r"))
	s.err, s.checksum = err, maphash.Bytes(contentSeed, data)
	return data, s
}

func (s snapshot) parseList(data []byte) (*list.List, error) {
	if s.err != nil {
		return nil, s.err
	}
	return list.Parse(data)
}

// isCurrent reports whether the file can be taken for unchanged without reading it.
func (s snapshot) isCurrent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && s.info != nil && os.SameFile(info, s.info) && info.Size() == s.info.Size() && info.ModTime().Equal(s.info.ModTime()) &&
		time.Since(s.readTime) < rereadInterval*time.Duration(1+info.Size()/rereadBytes)
}

// isPipe reports whether a path can be read only once: opening it again would block or give nothing.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

type fileState struct {
	seen            snapshot
	appliedEndsLine bool
	// applyChange, unless it is nil, is called if the file is still unchanged at dueTime.
	applyChange func()
	dueTime     time.Time
}

func (w *watcher) pollFile(isForced bool) (delay time.Duration) {
	if isPipe(w.Location) {
		return filePollInterval
	}
	f := &w.file
	isDue := func() bool { return f.applyChange != nil && (isForced || !time.Now().Before(f.dueTime)) }
	if isForced || isDue() || !f.seen.isCurrent(w.Location) {
		data, current := readFile(w.Location)
		if isForced || current.checksum != f.seen.checksum || (current.err == nil) != (f.seen.err == nil) {
			l, err := current.parseList(data)
			f.applyChange, f.dueTime = func() { w.applyResult(l, err) }, time.Now().Add(w.computeDebounce(l, current.endsLine))
		}
		f.seen = current
	}
	if isDue() {
		f.applyChange()
		f.applyChange, f.appliedEndsLine = nil, f.seen.endsLine
	}
	return filePollInterval
}

// computeDebounce returns how long to wait for the rest of a write. Whole lines that only add exits need no delay.
func (w *watcher) computeDebounce(l *list.List, endsLine bool) time.Duration {
	switch keepsAll := l != nil && l.ContainsAll(w.list); {
	case keepsAll && endsLine:
		return 0
	case l != nil && !keepsAll && w.file.appliedEndsLine && !endsLine:
		return midLineDebounceDelay
	}
	return debounceDelay
}
